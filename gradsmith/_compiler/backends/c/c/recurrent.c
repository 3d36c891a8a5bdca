/* An LSTM, which has four gates, or a GRU. A task takes its samples through every step. The arrays are
   weight, gates, hidden, cell, bias -> the weight in panels, hiddens, an LSTM's cells, kept. */
static void ${name}_task(arrays p, long task, long worker) {
    const long first = task * $batch / $tasks, rows = (task + 1) * $batch / $tasks - first;
    const long plane = (long)$batch * $width, start = first * $width;
    const $real *hidden = ($real *)p[2] + start, *cell = ($real *)p[3] + start, *bias = p[4];
#define SIGMOID(x) (1 / (1 + exp_$real(-(x))))
#define EACH _Pragma("omp simd") for (long j = 0; j < $width; j++)
    for (long t = 0; t < $steps; t++) {
        $real *hiddens = ($real *)p[6] + t * plane + start, *cells = ($real *)p[7] + t * plane + start;
        $real *kept = ($real *)p[$gates == 4 ? 8 : 7] + 4 * t * plane + start;
        for (long gate = 0; gate < $gates; gate++)
            for (long j = 0; j < $width; j += $panel)
                gs_product_$real(rows, MIN($panel, $width - j), $width, hidden, $width, 1,
                                 ($real *)p[5] + (gate * $padded + j) * $width, $panel, 1,
                                 kept + gate * plane + j, $width, 0);
        for (long i = 0; i < rows; i++) {
            const $real *given = ($real *)p[1] + (t * $batch + first + i) * $gates * $width;
            const long at = i * $width;
            $real *a = kept + at, *b = a + plane, *c = b + plane, *d = c + plane;
            EACH a[j] = SIGMOID(a[j] + bias[j] + given[j]);
            EACH b[j] = SIGMOID(b[j] + bias[$width + j] + given[$width + j]);
            if ($gates == 4) {
                EACH c[j] = tanh_$real(c[j] + bias[2 * $width + j] + given[2 * $width + j]);
                EACH d[j] = SIGMOID(d[j] + bias[3 * $width + j] + given[3 * $width + j]);
                EACH hiddens[at + j] = d[j] * tanh_$real(cells[at + j] = b[j] * cell[at + j] + a[j] * c[j]);
            } else {
                EACH d[j] = tanh_$real(a[j] * (c[j] += bias[2 * $width + j]) + given[2 * $width + j]);
                EACH hiddens[at + j] = (hidden[at + j] - d[j]) * b[j] + d[j];
            }
        }
        hidden = hiddens, cell = cells;
    }
#undef SIGMOID
#undef EACH
}

KERNEL int ${name}(arrays p) {
    for (long gate = 0; gate < $gates; gate++)
        for (long j = 0; j < $width; j += $panel)
            gs_pack_$real(($real *)p[5] + (gate * $padded + j) * $width, $panel,
                          ($real *)p[0] + (gate * $width + j) * $width, $width, MIN($panel, $width - j), 1, $width);
    return RUN(${name}_task, $tasks), 0;
}
