/* The twin of kernels.attention, a head and a block of queries at a time. The arrays are
   bias, query, key, value -> output, or bias, query, key, value, cotangent -> three results. */
static void ${name}_task(arrays p, long task, long worker) {
    static const long strides[8][3] = {$strides}; /* Of samples, heads and rows. */
    enum { BIAS, QUERY, KEY, VALUE, OUTPUT, TO_QUERY, TO_KEY, TO_VALUE, ARRAYS = $backward ? 8 : 5 };
#define STEP(array) strides[array][2]
#define ROW(array, i) (head[array] + (i) * STEP(array))
    $real *keys = ($real *)p[ARRAYS] + worker * $room, *values = keys + $depth * $padded;
    $real *weights = values + $width * $padded, *scores = weights + $block * $padded, *head[8];
    FOR_SHARE(h, $count, $tasks) {
        for (int a = 0; a < ARRAYS; a++)
            head[a] = ($real *)p[a] + h / $heads * strides[a][0] + h % $heads * strides[a][1];
        gs_pack_$real(keys, $padded, head[KEY], $depth, $keys, 1, STEP(KEY));
        if ($backward) gs_pack_$real(values, $padded, head[VALUE], $width, $keys, 1, STEP(VALUE));
        for (long j = 0; $backward && j < $keys; j++) {
            memset(ROW(TO_KEY, j), 0, $depth * sizeof($real));
            memset(ROW(TO_VALUE, j), 0, $width * sizeof($real));
        }
        for (long first = 0; first < $queries; first += $block) {
            const long rows = MIN($block, $queries - first), seen = $causal ? MIN(first + rows, $keys) : $keys;
            gs_product_$real(rows, seen, $depth, ROW(QUERY, first), STEP(QUERY), 1, keys, $padded, 1, weights, $padded, 0);
            for (long i = 0; i < rows; i++) {
                /* Whole vectors, with -inf for hidden keys. A query that sees none gets zeros. */
                const int visible = $causal ? MIN(first + i + 1, seen) : seen, span = (visible + 15) & -16;
                $real *restrict row = weights + i * $padded, peak = -INFINITY, total = 0;
#pragma omp simd
                for (int j = 0; j < ($masked ? visible : 0); j++) row[j] = row[j] * $scale + ROW(BIAS, first + i)[j];
#pragma omp simd reduction(highest : peak)
                for (int j = 0; j < span; j++) {
                    $real score = $masked ? row[j] : row[j] * $scale;
                    row[j] = score = j < visible ? score : -INFINITY;
                    peak = MAX(score, peak);
                }
                peak = peak == -INFINITY ? 0 : peak;
#pragma omp simd reduction(+ : total)
                for (int j = 0; j < span; j++) total += row[j] = exp_$real(row[j] - peak);
                const $real inverse = 1 / (total < 1 ? 1 : total);
                if (span < seen) memset(row + span, 0, (seen - span) * sizeof($real));
#pragma omp simd
                for (int j = 0; j < seen; j++) row[j] *= inverse;
            }
            if (!$backward) {
                gs_product_$real(rows, $width, seen, weights, $padded, 1, head[VALUE], STEP(VALUE), 1, ROW(OUTPUT, first), STEP(OUTPUT), 0);
                continue;
            }
            gs_product_$real(seen, $width, rows, weights, 1, $padded, ROW(OUTPUT, first), STEP(OUTPUT), 1, head[TO_VALUE], STEP(TO_VALUE), 1);
            gs_product_$real(rows, seen, $width, ROW(OUTPUT, first), STEP(OUTPUT), 1, values, $padded, 1, scores, $padded, 0);
            for (long i = 0; i < rows; i++) {
                $real *restrict score = scores + i * $padded, *restrict weight = weights + i * $padded, mean = 0;
#pragma omp simd reduction(+ : mean)
                for (long j = 0; j < seen; j++) mean += score[j] * weight[j];
#pragma omp simd
                for (long j = 0; j < seen; j++) score[j] = (score[j] - mean) * weight[j] * $scale;
            }
            gs_product_$real(rows, $depth, seen, scores, $padded, 1, head[KEY], STEP(KEY), 1, ROW(TO_QUERY, first), STEP(TO_QUERY), 0);
            gs_product_$real(seen, $depth, rows, scores, 1, $padded, ROW(QUERY, first), STEP(QUERY), 1, head[TO_KEY], STEP(TO_KEY), 1);
        }
    }
#undef STEP
#undef ROW
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
