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

void gs_pack_$real($real *restrict packed, long pitch, const $real *b, long k, long n, long bk, long bn) {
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
            $real *to = packed + l * pitch + j;
            *(four *)to = __builtin_shufflevector(low, lower, 0, 1, 4, 5);
            *(four *)(to + pitch) = __builtin_shufflevector(low, lower, 2, 3, 6, 7);
            *(four *)(to + 2 * pitch) = __builtin_shufflevector(high, higher, 0, 1, 4, 5);
            *(four *)(to + 3 * pitch) = __builtin_shufflevector(high, higher, 2, 3, 6, 7);
        }
#endif
    for (; j < n; j++)
#pragma GCC unroll 4
        for (long l = 0; l < k; l++) packed[l * pitch + j] = b[l * bk + j * bn];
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
                gs_pack_$real(packed, 2 * LANES, panel, depth, columns, bk, bn);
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

/* c = a b for a row a, if BLAS can read them. */
static int row_product_$real(long n, long k, const $real *a, long ak, const $real *b, long bk, long bn, $real *c) {
    void (*gemv)(const char *, int64_t *, int64_t *, $real *, const $real *, int64_t *, const $real *,
                 int64_t *, $real *, $real *, int64_t *, size_t) = blas_vector_$real;
    const int by_columns = bk == 1 && (bn >= k || n == 1);
    int64_t rows = by_columns ? k : n, columns = by_columns ? n : k, step = ak, unit = 1;
    int64_t pitch = by_columns ? MAX(bn, k) : bk;
    $real one = 1, zero = 0;
    if (!gemv || ak < 1 || !(by_columns || (bn == 1 && bk >= n)) || (n | k | ak | pitch) > INT32_MAX) return 0;
    gemv(by_columns ? "T" : "N", &rows, &columns, &one, b, &pitch, a, &step, &zero, c, &unit, 1);
    return 1;
}

void gs_large_product_$real(long m, long n, long k, const $real *a, long am, long ak,
                            const $real *b, long bk, long bn, $real *c) {
    if (m == 1 && row_product_$real(n, k, a, ak, b, bk, bn, c)) return;
    if (n == 1 && row_product_$real(m, k, b, bk, a, ak, am, c)) return;
    /* BLAS is column-major, so it is asked for the transpose, b' a'. */
    int a_by_rows = ak == 1 && am >= k, b_by_rows = bn == 1 && bk >= n;
    int64_t rows = n, columns = m, depth = k, lda = a_by_rows ? am : ak, ldb = b_by_rows ? bk : bn;
    int fits = (a_by_rows || (am == 1 && ak >= m)) && (b_by_rows || (bk == 1 && bn >= k)) &&
               (m | n | k | lda | ldb) <= INT32_MAX;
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
