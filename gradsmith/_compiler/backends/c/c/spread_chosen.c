/* The twin of kernels.pooling.spread_chosen. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(plane, $planes, $tasks) {
        const $real *restrict values = (const $real *)p[0] + plane * $output_y * $output_x;
        const uint8_t *restrict choices = (const uint8_t *)p[1] + plane * $output_y * $output_x;
        $real *restrict image = ($real *)p[2] + plane * $size_y * $size_x;
        memset(image, 0, sizeof($real) * $size_y * $size_x);
        for (long y = 0; y < $output_y; y++)
            for (long x = 0; x < $output_x; x++, values++, choices++) {
                const unsigned tap = $kernel_y * $kernel_x - 1 - *choices;
                const long row = y * $stride_y - $padding_y + (long)(tap / $kernel_x) * $dilation_y;
                const long column = x * $stride_x - $padding_x + (long)(tap % $kernel_x) * $dilation_x;
                if ((uint64_t)row < $size_y && (uint64_t)column < $size_x) image[row * $size_x + column] += *values;
            }
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
