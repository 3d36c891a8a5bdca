/* The twin of kernels.softmax.softmax_backward and log_softmax_backward. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $outer, $tasks) for (long k = 0; k < $inner; k++) {
        const long start = i * $n * $inner + k;
        const $real *restrict grad = (const $real *)p[0] + start, *restrict y = (const $real *)p[1] + start;
        $real *restrict result = ($real *)p[2] + start;
        double wide = 0;
#pragma omp simd reduction(+ : wide)
        for (long j = 0; j < $n; j++) wide += $logarithm ? grad[j * $inner] : grad[j * $inner] * y[j * $inner];
        const $real total = wide;
#pragma omp simd
        for (long j = 0; j < $n; j++)
            result[j * $inner] = $logarithm ? grad[j * $inner] - exp_$real(y[j * $inner]) * total
                                            : (grad[j * $inner] - total) * y[j * $inner];
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
