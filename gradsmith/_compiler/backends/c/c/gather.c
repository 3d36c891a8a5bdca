/* Reads the element that each index names along the middle axis, or adds one there in order:
   source, indices, what the sums start from -> result. */
KERNEL int ${name}(arrays p) {
    const $real *restrict source = p[0];
    const int64_t *indices = p[1];
    $real *restrict result = p[3];
    if ($adds && $from_zero) memset(result, 0, sizeof($real) * $outer * $n * $inner);
    if ($adds && !$from_zero) memcpy(result, p[2], sizeof($real) * $outer * $n * $inner);
    for (long o = 0, picked = 0; o < $outer; o++)
        for (long i = 0; i < $count; i++)
            for (long j = 0; j < $inner; j++, picked++) {
                const int64_t index = indices[picked];
                if ((uint64_t)index >= $n) return gs_out_of_bounds(index, $n);
                const long place = (o * $n + index) * $inner + j;
                if ($adds) result[place] += source[picked];
                else result[picked] = source[place];
            }
    return 0;
}
