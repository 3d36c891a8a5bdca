/* Matrix products in $real. A tile of six rows by two vectors stays in registers. */
#define LANES (long)(VECTOR_BYTES / sizeof($real))
#define DEPTH 256
typedef $real vector_$real __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof($real))));

/* Where the columns do not fill both vectors, the second overlaps the first. */
INLINE void tile_$real(const int rows, const int vectors, long columns, long k, const $real *a, long am,
                       long ak, const $real *b, long bk, $real *c, long cm, int add) {
    const long last = vectors == 2 ? columns - LANES : 0;
    vector_$real left[6] = {0}, right[6] = {0};
    for (long l = 0; l < k; l++, a += ak, b += bk) {
        vector_$real first = *(const vector_$real *)b, second = *(const vector_$real *)(b + last);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) left[i] += a[i * am] * first, right[i] += a[i * am] * second;
    }
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++, c += cm) {
        vector_$real *head = (vector_$real *)c, *tail = (vector_$real *)(c + last), sums = left[i];
        if (vectors == 2) {
            if (add) sums += *head, right[i] += *tail;
            *head = sums, *tail = right[i];
        } else if (columns == LANES) {
            *head = add ? *head + sums : sums;
        } else {
            for (long j = 0; j < columns; j++) c[j] = (add ? c[j] : 0) + sums[j];
        }
    }
}

INLINE void tiles_$real(const int vectors, long m, long columns, long k, const $real *a, long am, long ak,
                        const $real *b, long bk, $real *c, long cm, int add) {
    long i = 0;
#define TILES(rows, wanted)                      \
    for (; m - i >= rows && (wanted); i += rows) \
    tile_$real(rows, vectors, columns, k, a + i * am, am, ak, b, bk, c + i * cm, cm, add)
    TILES(6, m - i != 8);
    TILES(4, 1);
    TILES(1, 1);
#undef TILES
}

/* Inner products of a's rows with b's columns, which both lie densely along k. */
INLINE void dots_$real(const int rows, const int columns, long k, const $real *a, long am,
                       const $real *b, long bn, $real *c, long cm, int add) {
    vector_$real sums[3][4] = {0};
    const long whole = k - k % LANES;
#define EACH                                               \
    _Pragma("GCC unroll 3") for (int i = 0; i < rows; i++) \
    _Pragma("GCC unroll 4") for (int j = 0; j < columns; j++)
    for (long l = 0; l < whole; l += LANES)
        EACH sums[i][j] += *(const vector_$real *)(a + i * am + l) * *(const vector_$real *)(b + j * bn + l);
    $real totals[3][4];
    EACH {
        typedef $real part __attribute__((vector_size(16)));
        union { vector_$real all; part parts[VECTOR_BYTES / 16]; } sum = {sums[i][j]};
        part folded = sum.parts[0];
#pragma GCC unroll 4
        for (int at = 1; at < VECTOR_BYTES / 16; at++) folded += sum.parts[at];
        totals[i][j] = folded[0] + folded[1];
        if (sizeof($real) == 4) totals[i][j] += folded[16 / sizeof($real) - 2] + folded[16 / sizeof($real) - 1];
    }
    for (long l = whole; l < k; l++) EACH totals[i][j] += a[i * am + l] * b[j * bn + l];
    EACH c[i * cm + j] = add ? c[i * cm + j] + totals[i][j] : totals[i][j];
#undef EACH
}

static void by_dots_$real(long m, long n, long k, const $real *a, long am, const $real *b, long bn,
                          $real *c, long cm, int add) {
    for (long l = 0; l < k; l += DEPTH * LANES / 4, add = 1) {
        const long depth = MIN(DEPTH * LANES / 4, k - l);
#define DOTS(rows, columns) \
    for (; n - j >= columns; j += columns) \
    dots_$real(rows, columns, depth, a + i * am + l, am, b + j * bn + l, bn, c + i * cm + j, cm, add)
        long i = 0;
        for (long j = 0; m - i >= 3; i += 3, j = 0) {
            DOTS(3, 4);
            DOTS(3, 1);
        }
        for (long j = 0; i < m; i++, j = 0) {
            DOTS(1, 4);
            DOTS(1, 1);
        }
#undef DOTS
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
    for (long i = 0; !k && !add && i < m; i++) memset(c + i * cm, 0, n * sizeof($real));
    /* Few rows or columns would not repay the transposition of b. */
    if (ak == 1 && bk == 1 && k >= 2 * LANES && MIN(m, n) <= (k < DEPTH ? 4 : 24))
        return by_dots_$real(m, n, k, a, am, b, bn, c, cm, add);
    $real packed[DEPTH * 2 * LANES] __attribute__((aligned(64)));
    for (long l = 0; l < k; l += DEPTH, add = 1)
        for (long j = 0; j < n; j += 2 * LANES) {
            long depth = MIN(DEPTH, k - l), columns = MIN(2 * LANES, n - j), step = bk;
            const $real *panel = b + l * bk + j * bn;
            if (columns < LANES) memset(packed, 0, depth * 2 * VECTOR_BYTES);
            if (bn != 1 || columns < LANES) {
                gs_pack_$real(packed, 2 * LANES, panel, depth, columns, bk, bn);
                panel = packed, step = 2 * LANES;
            } else if (m > 12 && columns == 2 * LANES && bk * sizeof($real) % 512 == 0) { /* Its rows share cache sets. */
                for (long row = 0; row < depth; row++)
                    memcpy(packed + row * 2 * LANES, panel + row * bk, 2 * VECTOR_BYTES);
                panel = packed, step = 2 * LANES;
            }
            if (columns > LANES)
                tiles_$real(2, m, columns, depth, a + l * ak, am, ak, panel, step, c + j, cm, add);
            else
                tiles_$real(1, m, columns, depth, a + l * ak, am, ak, panel, step, c + j, cm, add);
        }
}

/* c = a b for a row a, if BLAS can read them. */
static int row_product_$real(long n, long k, const $real *a, long ak, const $real *b, long bk, long bn, $real *c) {
    void (*gemv)(const char *, int64_t *, int64_t *, $real *, const $real *, int64_t *, const $real *,
                 int64_t *, $real *, $real *, int64_t *, size_t) = lent.gemv_$real;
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
    if (!m || !n || !k) return gs_product_$real(m, n, k, a, am, ak, b, bk, bn, c, n, 0);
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
    void (*syrk)(const char *, const char *, int64_t *, int64_t *, $real *, const $real *, int64_t *,
                 $real *, $real *, int64_t *, size_t, size_t) = lent.syrk_$real;
    if (fits && syrk && a == b && m == n && am == bn && ak == bk) { /* One triangle gives the other. */
        syrk("U", b_by_rows ? "N" : "T", &rows, &depth, &one, b, &ldb, &zero, c, &rows, 1, 1);
        for (long top = 0; top < n; top += 16)
            for (long j = top + 1; j < n; j++)
                for (long i = top; i < MIN(top + 16, j); i++) c[i * n + j] = c[j * n + i];
    } else if (fits && (gemm = lent.gemm_$real))
        gemm(b_by_rows ? "N" : "T", a_by_rows ? "N" : "T", &rows, &columns, &depth, &one, b, &ldb, a,
             &lda, &zero, c, &rows, 1, 1);
    else
        gs_product_$real(m, n, k, a, am, ak, b, bk, bn, c, n, 0);
}
#undef LANES
#undef DEPTH
