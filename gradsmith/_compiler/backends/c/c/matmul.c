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
        else if ($small)
            small_product_$real(rows, $n, $k, a, $am, $ak, b, $bk, $bn, c);
        else
            gs_product_$real(rows, columns, $k, a, $am, $ak, b, $bk, $bn, c, $n, 0);
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
