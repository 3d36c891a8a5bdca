/* softmax or log_softmax of each row. For a whole logsumexp, and its shares, an infinite peak is no
   distance from itself. A NaN reaches every result through the total. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $outer, $tasks) for (long k = 0; k < $inner; k++) {
        const $real *restrict x = (const $real *)p[0] + i * $n * $inner + k;
        $real *restrict y = ($real *)p[1] + i * ($whole && $logarithm ? 1 : $n) * $inner + k;
        $real peak = -INFINITY;
        double total = 0;
#pragma omp simd reduction(max : peak)
        for (long j = 0; j < $n; j++) peak = MAX(x[j * $inner], peak);
#pragma omp simd reduction(+ : total)
        for (long j = 0; j < $n; j++) {
            $real gap = x[j * $inner] - peak, term = exp_$real($whole && x[j * $inner] == peak ? 0 : gap);
            total += term;
            if (!$logarithm) y[j * $inner] = term;
        }
        const $real normalizer = $logarithm ? log(total) : total;
        if ($whole && $logarithm)
            y[0] = normalizer + peak;
        else
#pragma omp simd
            for (long j = 0; j < $n; j++)
                y[j * $inner] = $logarithm ? x[j * $inner] - peak - normalizer : y[j * $inner] / normalizer;
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
