/* The twin of kernels.pooling.max_pool. The first of equal values wins, and the last NaN. A choice
   counts from the end of its window. */
static void ${name}_task(arrays p, long task, long worker) {
    const int is_inside = !$padding_y && !$padding_x &&
                          ($output_y - 1) * $stride_y + ($kernel_y - 1) * $dilation_y < $size_y &&
                          ($output_x - 1) * $stride_x + ($kernel_x - 1) * $dilation_x < $size_x;
    FOR_SHARE(plane, $planes, $tasks) for (long y = 0; y < $output_y; y++) {
        const $real *restrict image = (const $real *)p[0] + plane * $size_y * $size_x;
        const long start = (plane * $output_y + y) * $output_x;
        $real *restrict maxima = ($real *)p[1] + start;
        int32_t choices[$output_x];
#pragma omp simd
        for (long x = 0; x < $output_x; x++) {
            $real best = -INFINITY;
            int32_t choice = -1;
#pragma GCC unroll 9
            for (int tap = 0; tap < $kernel_y * $kernel_x; tap++) {
                const long row = y * $stride_y - $padding_y + tap / $kernel_x * $dilation_y;
                const long column = x * $stride_x - $padding_x + tap % $kernel_x * $dilation_x;
                if (!is_inside && ((uint64_t)row >= $size_y || (uint64_t)column >= $size_x)) continue;
                const $real value = image[row * $size_x + column];
                const int wins = (value > best) | (value != value) | (is_inside ? !tap : choice < 0);
                best = wins ? value : best;
                choice = wins ? $kernel_y * $kernel_x - 1 - tap : choice;
            }
            maxima[x] = best, choices[x] = MAX(choice, 0);
        }
#pragma omp simd
        for (long x = 0; x < $output_x; x++) ((uint8_t *)p[2])[start + x] = choices[x];
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
