/* softmax or log_softmax of each row. For a whole logsumexp, and its shares, an infinite peak is no
   distance from itself. A NaN reaches every result through the total. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $outer, $tasks) {
        const $real *restrict x = (const $real *)p[0] + i * $n;
        $real *restrict y = ($real *)p[1] + i * ($whole && $logarithm ? 1 : $n);
        $real peak = -INFINITY;
        double total = 0;
#pragma omp simd reduction(highest : peak)
        for (long j = 0; j < $n; j++) peak = MAX(x[j], peak);
#pragma omp simd reduction(+ : total)
        for (long j = 0; j < $n; j++) {
            $real gap = x[j] - peak, term = exp_$real($whole && x[j] == peak ? 0 : gap);
            total += term;
            if (!$logarithm) y[j] = term;
        }
        const $real normalizer = $logarithm ? log(total) : total;
        if ($whole && $logarithm)
            y[0] = normalizer + peak;
        else
#pragma omp simd
            for (long j = 0; j < $n; j++)
                y[j] = $logarithm ? x[j] - peak - normalizer : y[j] / normalizer;
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
