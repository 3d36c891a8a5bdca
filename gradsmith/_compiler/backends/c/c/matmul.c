static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(piece, $count * $strips, $tasks) {
        const long i = piece / $strips, first = piece % $strips * $strip;
        const long top = $by_rows ? first : 0, rows = $by_rows ? MIN($strip, $m - first) : $m;
        const long left = $by_rows ? 0 : first, columns = $by_rows ? $n : MIN($strip, $n - first);
        if (rows <= 0 || columns <= 0) continue;
        const $real *a = (const $real *)p[0] + i * $a_batch + top * $am;
        const $real *b = (const $real *)p[1] + i * $b_batch + left * $bn;
        $real *c = ($real *)p[2] + (i * $m + top) * $n + left;
        if ($large)
            gs_large_product_$real($m, $n, $k, a, $am, $ak, b, $bk, $bn, c);
        else if (${m}L * $n * $k > 256 && $m * $n > 1)
            gs_product_$real(rows, columns, $k, a, $am, $ak, b, $bk, $bn, c, $n, 0);
        else
            for (long row = 0; row < $m; row++)
                for (long column = 0; column < $n; column++) {
                    double total = 0;
                    for (long l = 0; l < $k; l++) total += a[row * $am + l * $ak] * b[l * $bk + column * $bn];
                    c[row * $n + column] = total;
                }
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
