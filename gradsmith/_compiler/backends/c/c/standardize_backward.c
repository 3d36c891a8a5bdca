/* The twin of kernels.normalization.standardize_backward, for rows:
   x, weight, cotangent, mean, variance -> its two results. */
static void ${name}_task(arrays p, long task, long worker) {
    const $real *weight = p[1];
    double *restrict partial = (double *)p[7] + task * $n;
    memset(partial, 0, $n * sizeof(double));
    FOR_SHARE(i, $outer, $tasks) {
        const $real *x = (const $real *)p[0] + i * $n, *grad = (const $real *)p[2] + i * $n;
        const $real mean = (($real *)p[3])[i], scale = 1 / sqrt((($real *)p[4])[i] + $eps);
        $real *restrict result = ($real *)p[5] + i * $n;
        double overlap = 0, total = 0;
#pragma omp simd reduction(+ : overlap, total)
        for (long j = 0; j < $n; j++) {
            $real unit = (x[j] - mean) * scale, weighted = grad[j] * ($weighted ? weight[j] : 1);
            overlap += weighted * unit, total += weighted;
            if ($weighted) partial[j] += grad[j] * unit;
        }
        const $real along = overlap / $n, level = $center ? total / $n : 0;
#pragma omp simd
        for (long j = 0; j < $n; j++)
            result[j] = (grad[j] * ($weighted ? weight[j] : 1) - (x[j] - mean) * scale * along - level) * scale;
    }
}

KERNEL int ${name}(arrays p) {
    RUN(${name}_task, $tasks);
    for (long j = 0; $weighted && j < $n; j++) {
        double total = 0;
        for (long task = 0; task < $tasks; task++) total += ((double *)p[7])[task * $n + j];
        (($real *)p[6])[j] = total;
    }
    return 0;
}
