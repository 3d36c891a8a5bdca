/* The twin of kernels.normalization.standardize, for rows: x, weight, bias -> y, mean, variance. */
static void ${name}_task(arrays p, long task, long worker) {
    const $real *weight = p[1], *bias = p[2];
    FOR_SHARE(i, $outer, $tasks) {
        const $real *x = (const $real *)p[0] + i * $n;
        $real *restrict y = ($real *)p[3] + i * $n;
        double total = 0, squares = 0;
#pragma omp simd reduction(+ : total)
        for (long j = 0; j < ($center ? $n : 0); j++) total += x[j];
        const $real mean = total / $n;
#pragma omp simd reduction(+ : squares)
        for (long j = 0; j < $n; j++) squares += (x[j] - mean) * (x[j] - mean);
        const $real variance = squares / $n, scale = 1 / sqrt(variance + $eps);
#pragma omp simd
        for (long j = 0; j < $n; j++) {
            $real scaled = (x[j] - mean) * scale * ($weighted ? weight[j] : 1);
            y[j] = $biased ? scaled + bias[j] : scaled;
        }
        (($real *)p[4])[i] = mean, (($real *)p[5])[i] = variance;
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
