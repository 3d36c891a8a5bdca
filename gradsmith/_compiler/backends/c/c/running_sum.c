/* The sums up to each place of the middle axis, or from it on. */
static void ${name}_task(arrays p, long task, long worker) {
    double alone, *restrict totals = $inner == 1 ? &alone : (double *)p[2] + task * $inner;
    FOR_SHARE(i, $outer, $tasks) {
        for (long k = 0; k < $inner; k++) totals[k] = -0.0;
        for (long j = 0; j < $n; j++) {
            const long start = (i * $n + ($reverse ? $n - 1 - j : j)) * $inner;
#pragma omp simd
            for (long k = 0; k < $inner; k++)
                (($real *)p[1])[start + k] = totals[k] += ((const $real *)p[0])[start + k];
        }
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
