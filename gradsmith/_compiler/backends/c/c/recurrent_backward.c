/* The arrays are weight, the gradients of hiddens and of cells, cell, hiddens, cells, kept -> the
   weight in panels, and the gradients of gates, hidden and cell, or a GRU's of gates, own and hidden. */
static void ${name}_task(arrays p, long task, long worker) {
    const long first = task * $batch / $tasks, rows = (task + 1) * $batch / $tasks - first;
    const long plane = (long)$batch * $width, start = first * $width, all = $gates * $width;
    $real *to_hidden = ($real *)p[$gates == 4 ? 9 : 10] + start, *to_cell = ($real *)p[10] + start;
    memset(to_hidden, 0, rows * $width * sizeof($real));
    memset(to_cell, 0, rows * $width * sizeof($real));
    for (long t = $steps - 1; t >= 0; t--) {
        $real *to_gates = ($real *)p[8] + (t * $batch + first) * all;
        $real *to_own = $gates == 4 ? to_gates : ($real *)p[9] + (t * $batch + first) * all;
        for (long i = 0; i < rows; i++) {
            const long at = i * $width, now = t * plane + start + at;
            const $real *a = ($real *)p[6] + 3 * t * plane + now, *b = a + plane, *c = b + plane, *d = c + plane;
            const $real *grad = ($real *)p[1] + now, *grad_cell = ($real *)p[2] + now;
            const $real *hidden = ($real *)p[4] + now, *cell = ($real *)p[5] + now;
            const $real *before = t ? cell - plane : ($real *)p[3] + now;
            $real *to = to_gates + i * all, *own = to_own + i * all;
#pragma omp simd
            for (long j = 0; j < $width; j++) {
                const $real total = to_hidden[at + j] + grad[j];
                if ($gates == 4) {
                    const $real squashed = tanh_$real(cell[j]);
                    const $real inner = to_cell[at + j] + grad_cell[j] + total * d[j] * (1 - squashed * squashed);
                    to[j] = inner * c[j] * (1 - a[j]) * a[j];
                    to[$width + j] = inner * before[j] * (1 - b[j]) * b[j];
                    to[2 * $width + j] = inner * a[j] * (1 - c[j] * c[j]);
                    to[3 * $width + j] = total * squashed * (1 - d[j]) * d[j];
                    to_cell[at + j] = inner * b[j];
                } else {
                    const $real taken = total * (1 - b[j]), to_new = taken * (1 - d[j] * d[j]);
                    to[j] = own[j] = to_new * c[j] * (1 - a[j]) * a[j];
                    to[$width + j] = own[$width + j] = taken * (hidden[j] - d[j]);
                    to[2 * $width + j] = to_new, own[2 * $width + j] = to_new * a[j];
                    to_hidden[at + j] = total * b[j];
                }
            }
        }
        for (long j = 0; j < $width; j += $panel)
            gs_product_$real(rows, MIN($panel, $width - j), all, to_own, all, 1, ($real *)p[7] + j * all, $panel, 1,
                             to_hidden + j, $width, $gates == 3);
    }
}

KERNEL int ${name}(arrays p) {
    const long all = $gates * $width;
    for (long j = 0; j < $width; j += $panel)
        for (long l = 0; l < all; l++)
            memcpy(($real *)p[7] + j * all + l * $panel, ($real *)p[0] + l * $width + j, MIN($panel, $width - j) * sizeof($real));
    return RUN(${name}_task, $tasks), 0;
}
