static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $count, $tasks) {
        const $real *a = (const $real *)p[0] + i * $a_batch, *b = (const $real *)p[1] + i * $b_batch;
        $real *c = ($real *)p[2] + i * $m * $n;
        if ($large)
            gs_large_product_$real($m, $n, $k, a, $am, $ak, b, $bk, $bn, c);
        else if (${m}L * $n * $k > 256 && $m * $n > 1)
            gs_product_$real($m, $n, $k, a, $am, $ak, b, $bk, $bn, c, $n, 0);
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
