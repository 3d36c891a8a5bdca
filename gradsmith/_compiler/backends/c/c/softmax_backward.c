/* The twin of kernels.softmax.softmax_backward and log_softmax_backward. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $outer, $tasks) {
        const long start = i * $n;
        const $real *restrict grad = (const $real *)p[0] + start, *restrict y = (const $real *)p[1] + start;
        $real *restrict result = ($real *)p[2] + start;
        double wide = 0;
#pragma omp simd reduction(+ : wide)
        for (long j = 0; j < $n; j++) wide += $logarithm ? grad[j] : grad[j] * y[j];
        const $real total = wide;
        wide = 0;
#pragma omp simd reduction(+ : wide)
        for (long j = 0; j < $n; j++) {
            const $real share = result[j] = $logarithm ? exp_$real(y[j]) : y[j];
            wide += $logarithm ? grad[j] - share * total : (grad[j] - total) * share;
        }
        const $real rest = wide;
#pragma omp simd
        for (long j = 0; j < $n; j++)
            result[j] = $logarithm ? grad[j] - result[j] * total - result[j] * rest
                                   : (grad[j] - total - rest) * result[j];
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
