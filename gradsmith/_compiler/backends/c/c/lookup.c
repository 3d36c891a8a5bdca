/* Reads the slices at some indices, or adds or writes slices there in order. Each index is read
   once, and checked before any is used. For READ_LATEST, one that comes again later reads 0. */
$linkage int ${name}(arrays p) {
    const enum { READ, READ_LATEST, ADD, PUT } action = $action;
    const int64_t extents[] = {$extents}, count = $count, outer = $outer, n = $n, inner = $inner;
    const $real *restrict source = p[0];
    $real *restrict result = p[$axes + 2];
    int64_t *restrict places = p[$axes + 3], *restrict last = places + count;
    for (long i = 0; i < count; i++) {
        places[i] = 0;
        for (int axis = 0; axis < $axes; axis++) {
            const int64_t given = ((const int64_t *)p[axis + 1])[i], extent = extents[axis];
            const int64_t index = $wraps && given < 0 ? given + extent : given;
            if (index < 0 || index >= extent) return gs_out_of_bounds(given, extent);
            places[i] = places[i] * extent + index;
        }
        if (action == READ_LATEST) last[places[i]] = i;
    }
    for (long o = 0; o < outer; o++)
        for (long i = 0; i < count; i++) {
            const long picked = (o * count + i) * inner, table = (o * n + places[i]) * inner;
            const int counts = action != READ_LATEST || last[places[i]] == i;
#pragma omp simd
            for (long j = 0; j < inner; j++)
                if (action == ADD) result[table + j] += source[picked + j];
                else if (action == PUT) result[table + j] = source[picked + j];
                else result[picked + j] = counts ? source[table + j] : 0;
        }
    return 0;
}
