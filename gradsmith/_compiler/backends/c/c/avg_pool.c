/* The twin of kernels.pooling.avg_pool, or its transpose. A window that overhangs the padding does
   not count what lies beyond. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(plane, $planes, $tasks) {
        $real *restrict image = ($real *)p[$transposed] + plane * $size_y * $size_x;
        $real *restrict mean = ($real *)p[!$transposed] + plane * $output_y * $output_x;
        if ($transposed) memset(image, 0, sizeof($real) * $size_y * $size_x);
        for (long y = 0; y < $output_y; y++)
            for (long x = 0; x < $output_x; x++, mean++) {
                const long top = y * $stride_y - $padding_y, left = x * $stride_x - $padding_x;
                const long bottom = MIN(top + $kernel_y, $size_y), right = MIN(left + $kernel_x, $size_x);
                const long padded = MIN($kernel_y, $size_y + $padding_y - top) * MIN($kernel_x, $size_x + $padding_x - left);
                const long inside = (bottom - MAX(top, 0)) * (right - MAX(left, 0));
                const $real count = $divisor ? $divisor : $counts_padding ? padded : inside;
                const $real share = $transposed ? *mean / count : 0;
                double total = 0;
                for (long row = MAX(top, 0); row < bottom; row++)
                    for (long column = MAX(left, 0); column < right; column++)
                        if ($transposed) image[row * $size_x + column] += share;
                        else total += image[row * $size_x + column];
                if (!$transposed) *mean = total / count;
            }
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
