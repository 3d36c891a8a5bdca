/* The twin of kernels.losses.cross_entropy: scores, labels -> loss, slopes. */
static void ${name}_task(arrays p, long task, long worker) {
    const int64_t *labels = p[1];
    $real *losses = p[$each ? 2 : 4];
    FOR_SHARE(i, $rows, $tasks) {
        const $real *restrict x = (const $real *)p[0] + i * $n;
        $real *restrict slopes = ($real *)p[3] + i * $n, peak = -INFINITY;
        const long label = labels[i] == $ignored ? 0 : labels[i];
        double others = 0;
#pragma omp simd reduction(highest : peak)
        for (long j = 0; j < $n; j++) peak = MAX(x[j], peak);
#pragma omp simd
        for (long j = 0; j < $n; j++) slopes[j] = exp_$real(x[j] - peak);
        const $real own = slopes[label];
        slopes[label] = 0;
#pragma omp simd reduction(+ : others)
        for (long j = 0; j < $n; j++) others += slopes[j];
        slopes[label] = -others;
        const $real total = others + own;
#pragma omp simd
        for (long j = 0; j < $n; j++) slopes[j] /= total;
        losses[i] = labels[i] == $ignored ? 0 : ($real)log(others + own) - (x[label] - peak);
    }
}

KERNEL int ${name}(arrays p) {
    const int64_t *labels = p[1];
    long count = 0;
    for (long i = 0; i < $rows; i++) {
        if (labels[i] == $ignored) continue;
        if ((uint64_t)labels[i] >= $n) return gs_out_of_bounds(labels[i], $n);
        count++;
    }
    RUN(${name}_task, $tasks);
    if ($each) return 0;
    double total = 0;
    for (long i = 0; i < $rows; i++) total += (($real *)p[4])[i];
    *($real *)p[2] = $mean ? total / count : total;
    return 0;
}
