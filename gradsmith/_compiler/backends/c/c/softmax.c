/* The twin of kernels.softmax.softmax, for rows. A NaN reaches every result through the total. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $outer, $tasks) {
        const $real *restrict x = (const $real *)p[0] + i * $n;
        $real *restrict y = ($real *)p[1] + i * $n;
        $real peak = -INFINITY;
        double total = 0;
#pragma omp simd reduction(highest : peak)
        for (long j = 0; j < $n; j++) peak = MAX(x[j], peak);
#pragma omp simd reduction(+ : total)
        for (long j = 0; j < $n; j++) total += y[j] = exp_$real(x[j] - peak);
        const $real normalizer = total;
#pragma omp simd
        for (long j = 0; j < $n; j++) y[j] /= normalizer;
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
