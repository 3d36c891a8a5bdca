/* Matrix products in $real. A tile of six rows by two vectors stays in registers. */
#define LANES (long)(VECTOR_BYTES / sizeof($real))
#define DEPTH 256
typedef $real vector_$real __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof($real))));

INLINE void tile_$real(const int rows, long columns, long k, const $real *a, long am, long ak,
                       const $real *b, long bk, $real *c, long cm, int add) {
    vector_$real left[6] = {0}, right[6] = {0};
    for (long l = 0; l < k; l++, a += ak, b += bk) {
        vector_$real first = *(const vector_$real *)b, second = *(const vector_$real *)(b + LANES);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) left[i] += a[i * am] * first, right[i] += a[i * am] * second;
    }
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++, c += cm) {
        if (columns == 2 * LANES) {
            vector_$real *row = (vector_$real *)c;
            row[0] = add ? row[0] + left[i] : left[i], row[1] = add ? row[1] + right[i] : right[i];
        } else {
            vector_$real sums[2] = {left[i], right[i]};
            for (long j = 0; j < columns; j++) c[j] = (add ? c[j] : 0) + (($real *)sums)[j];
        }
    }
}

static void pack_$real($real *restrict packed, const $real *b, long k, long n, long bk, long bn) {
    long j = 0;
#if __has_builtin(__builtin_shufflevector)
    typedef $real four __attribute__((vector_size(4 * sizeof($real)), aligned(sizeof($real))));
    for (; bk == 1 && k >= 4 && j + 4 <= n; j += 4) /* Transposes four by four at a time. */
        for (long next = 0; next < k; next += 4) {
            const long l = MIN(next, k - 4);
            const $real *from = b + j * bn + l;
            four w = *(four *)from, x = *(four *)(from + bn), y = *(four *)(from + 2 * bn), z = *(four *)(from + 3 * bn);
            four low = __builtin_shufflevector(w, x, 0, 4, 1, 5), high = __builtin_shufflevector(w, x, 2, 6, 3, 7);
            four lower = __builtin_shufflevector(y, z, 0, 4, 1, 5), higher = __builtin_shufflevector(y, z, 2, 6, 3, 7);
            $real *to = packed + l * 2 * LANES + j;
            *(four *)to = __builtin_shufflevector(low, lower, 0, 1, 4, 5);
            *(four *)(to + 2 * LANES) = __builtin_shufflevector(low, lower, 2, 3, 6, 7);
            *(four *)(to + 4 * LANES) = __builtin_shufflevector(high, higher, 0, 1, 4, 5);
            *(four *)(to + 6 * LANES) = __builtin_shufflevector(high, higher, 2, 3, 6, 7);
        }
#endif
    for (; j < n; j++)
#pragma GCC unroll 4
        for (long l = 0; l < k; l++) packed[l * 2 * LANES + j] = b[l * bk + j * bn];
}

void gs_product_$real(long m, long n, long k, const $real *a, long am, long ak, const $real *b,
                      long bk, long bn, $real *c, long cm, int add) {
    $real packed[DEPTH * 2 * LANES] __attribute__((aligned(64)));
    for (long l = 0; l < k; l += DEPTH, add = 1)
        for (long j = 0; j < n; j += 2 * LANES) {
            long depth = MIN(DEPTH, k - l), columns = MIN(2 * LANES, n - j), step = bk, i = 0;
            const $real *panel = b + l * bk + j * bn;
            if (columns < 2 * LANES) memset(packed, 0, depth * 2 * VECTOR_BYTES);
            if (bn != 1 || columns < 2 * LANES) {
                pack_$real(packed, panel, depth, columns, bk, bn);
                panel = packed, step = 2 * LANES;
            } else if (m > 12 && bk * sizeof($real) % 512 == 0) { /* Its rows share cache sets. */
                for (long row = 0; row < depth; row++)
                    memcpy(packed + row * 2 * LANES, panel + row * bk, 2 * VECTOR_BYTES);
                panel = packed, step = 2 * LANES;
            }
#define TILES(rows, wanted)                                                                  \
    for (; m - i >= rows && (wanted); i += rows)                                             \
    tile_$real(rows, columns, depth, a + i * am + l * ak, am, ak, panel, step, c + i * cm + j, cm, add)
            TILES(6, m - i != 8);
            TILES(4, 1);
            TILES(1, 1);
#undef TILES
        }
}

void gs_large_product_$real(long m, long n, long k, const $real *a, long am, long ak,
                            const $real *b, long bk, long bn, $real *c) {
    /* BLAS is column-major, so it is asked for the transpose, b' a'. On a little-endian machine
       these integers suit both its 32-bit and its 64-bit interface. */
    int a_by_rows = ak == 1 && am >= k, b_by_rows = bn == 1 && bk >= n;
    int64_t rows = n, columns = m, depth = k, lda = a_by_rows ? am : ak, ldb = b_by_rows ? bk : bn;
    int fits = (a_by_rows || (am == 1 && ak >= m)) && (b_by_rows || (bk == 1 && bn >= k)) &&
               (m | n | k | lda | ldb) <= INT32_MAX && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    void (*gemm)(const char *, const char *, int64_t *, int64_t *, int64_t *, $real *, const $real *,
                 int64_t *, const $real *, int64_t *, $real *, $real *, int64_t *, size_t, size_t);
    $real one = 1, zero = 0;
    if (fits && (gemm = blas_$real))
        gemm(b_by_rows ? "N" : "T", a_by_rows ? "N" : "T", &rows, &columns, &depth, &one, b, &ldb, a,
             &lda, &zero, c, &rows, 1, 1);
    else
        gs_product_$real(m, n, k, a, am, ak, b, bk, bn, c, n, 0);
}
#undef LANES
#undef DEPTH
