/* The first place along the middle axis that holds the extreme, or a NaN. */
static void ${name}_task(arrays p, long task, long worker) {
    FOR_SHARE(i, $outer, $tasks) for (long k = 0; k < $inner; k++) {
        const $real *x = (const $real *)p[0] + i * $n * $inner + k;
        $real best = x[0];
        int64_t place = 0;
        for (long j = 1; j < $n; j++) {
            const $real next = x[j * $inner];
            const int wins = ((next $beats best) | (next != next)) & (best == best);
            place = wins ? j : place, best = wins ? next : best;
        }
        ((int64_t *)p[1])[i * $inner + k] = place;
    }
}

KERNEL int ${name}(arrays p) { return RUN(${name}_task, $tasks), 0; }
