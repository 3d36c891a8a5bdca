/* The twin of kernels.losses.cross_entropy_backward: slopes, labels, cotangent -> result. */
static void ${name}_task(arrays p, long task, long worker) {
    const int64_t *labels = p[1];
    long count = 0;
    for (long i = 0; $mean && i < $rows; i++) count += labels[i] != $ignored;
    FOR_SHARE(i, $rows, $tasks) {
        const $real *restrict slopes = (const $real *)p[0] + i * $n;
        const $real factor = ((const $real *)p[2])[$each ? i : 0] / MAX(1, count);
        $real *restrict result = ($real *)p[3] + i * $n;
        if (labels[i] == $ignored)
            memset(result, 0, $n * sizeof($real));
        else
#pragma omp simd
            for (long j = 0; j < $n; j++) result[j] = slopes[j] * factor;
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
