/* output = weight * image, or its transpose in the image or in the weight, as the $result is wanted.
   One group of one sample is framed with its padding and unfolded to a matrix with a row for each
   tap, which stays in the cache. */
static void ${name}_task(arrays p, long task, long worker) {
    enum { OUTPUT, IMAGE, WEIGHT };
    const int wanted = $result;
    const long plane = ${size_y}L * $size_x, framed = ${frame_y}L * $frame_x, filter = ${filters}L * $taps;
    $real *images = p[wanted == IMAGE ? 2 : wanted == OUTPUT ? 0 : 1], *outputs = p[wanted == OUTPUT ? 2 : 0];
    $real *weights = wanted == WEIGHT ? ($real *)p[4] + task * $groups * filter : p[1];
    $real *restrict matrix = ($real *)p[3] + worker * $room, *restrict frame = matrix + $taps * $pitch;
    memset(frame, 0, $channels * framed * sizeof($real));
    if (wanted == WEIGHT) memset(weights, 0, $groups * filter * sizeof($real));
    FOR_SHARE(sample, $samples, $tasks) for (long group = 0; group < $groups; group++) {
        $real *image = images + (sample * $groups + group) * $channels * plane;
        $real *output = outputs + (sample * $groups + group) * $filters * $points;
        $real *weight = weights + group * filter, *row = matrix;
        if (wanted == IMAGE) {
            gs_product_$real($taps, $points, $filters, weight, 1, $taps, output, $points, 1, matrix, $pitch, 0);
            memset(frame, 0, $channels * framed * sizeof($real));
        }
#define EACH_LINE(c, y) for (long c = 0; c < $channels; c++) for (long y = 0; y < $size_y; y++)
#define FRAMED(c, y) (frame + c * framed + (y + $padding_y) * $frame_x + $padding_x)
        if (wanted != IMAGE)
            EACH_LINE(c, y) memcpy(FRAMED(c, y), image + c * plane + y * $size_x, $size_x * sizeof($real));
        for (long i = 0; i < $kernel_y; i++)
            for (long j = 0; j < $kernel_x; j++)
                for (long c = 0; c < $channels; c++) {
                    row = matrix + ((c * $kernel_y + i) * $kernel_x + j) * $pitch;
                    $real *line = frame + c * framed + i * $dilation_y * $frame_x + j * $dilation_x;
                    for (long y = 0; y < $output_y; y++, row += $output_x, line += $stride_y * $frame_x)
                        if (wanted != IMAGE && $stride_x == 1)
                            memcpy(row, line, $output_x * sizeof($real));
                        else
#pragma omp simd
                            for (long x = 0; x < $output_x; x++)
                                if (wanted == IMAGE) line[x * $stride_x] += row[x];
                                else row[x] = line[x * $stride_x];
                }
        if (wanted == IMAGE)
            EACH_LINE(c, y) memcpy(image + c * plane + y * $size_x, FRAMED(c, y), $size_x * sizeof($real));
#undef EACH_LINE
#undef FRAMED
        if (wanted == OUTPUT)
            gs_product_$real($filters, $points, $taps, weight, $taps, 1, matrix, $pitch, 1, output, $points, 0);
        if (wanted == WEIGHT) /* Transposed, so that the smaller operand is the one to be packed. */
            gs_product_$real($taps, $filters, $points, matrix, $pitch, 1, output, 1, $points, weight, $filters, 1);
    }
}

KERNEL int ${name}(arrays p) {
    enum { OUTPUT, IMAGE, WEIGHT };
    RUN(${name}_task, $tasks);
    for (long f = 0; $result == WEIGHT && f < $groups * $filters; f++)
        for (long tap = 0; tap < $taps; tap++) {
            const $real *partial = ($real *)p[4] + (f / $filters * $taps + tap) * $filters + f % $filters;
            double total = 0;
            for (long task = 0; task < $tasks; task++) total += partial[task * $groups * $filters * $taps];
            (($real *)p[2])[f * $taps + tap] = total;
        }
    return 0;
}
