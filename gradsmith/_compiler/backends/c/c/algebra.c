/* What the products and the factorisations take from BLAS and LAPACK. They can do without each. */
#ifdef __clang__
#pragma STDC FP_CONTRACT ON
#else
#pragma GCC optimize("fp-contract=fast")
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

static struct {
    void *gemm_float, *gemm_double, *gemv_float, *gemv_double, *syrk_float, *syrk_double, *trsm, *getrf, *potrf;
} lent;

/* On a little-endian machine, integers of 64 bits suit both of BLAS's interfaces. */
void gs_connect_algebra(void *const *functions) {
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) memcpy(&lent, functions, sizeof lent);
}

int gs_getrf(int64_t n, double *a, int64_t *pivots) {
    void (*getrf)(int64_t *, int64_t *, double *, int64_t *, int64_t *, int64_t *) = lent.getrf;
    int64_t info = 0;
    if (!getrf) return 0;
    getrf(&n, &n, a, &n, pivots, &info);
    /* Pivots count from 1, so the second word is 0 only as the upper half of a wide integer. */
    const int32_t *narrow = (int32_t *)pivots;
    const int are_narrow = narrow[1] != 0;
    for (long i = n - 1; i >= 0; i--) pivots[i] = (are_narrow ? narrow[i] : pivots[i]) - 1;
    return 1;
}

int gs_potrf(int64_t n, double *a, int64_t *info) {
    void (*potrf)(const char *, int64_t *, double *, int64_t *, int64_t *, size_t) = lent.potrf;
    if (potrf) potrf("L", &n, a, &n, info, 1);
    return potrf != 0;
}

int gs_trsm(matrix a, matrix x, int upper, int unit) {
    void (*trsm)(const char *, const char *, const char *, const char *, int64_t *, int64_t *, double *,
                 double *, int64_t *, double *, int64_t *, size_t, size_t, size_t, size_t) = lent.trsm;
    const int by_rows = a.across == 1;
    int64_t n = x.rows, k = x.columns, pitch = by_rows ? a.down : a.across;
    double one = 1;
    if (!trsm || !(by_rows || a.down == 1) || pitch < n || (pitch | k) > INT32_MAX) return 0;
    void (*gemm)(const char *, const char *, int64_t *, int64_t *, int64_t *, double *, double *, int64_t *,
                 double *, int64_t *, double *, double *, int64_t *, size_t, size_t) = lent.gemm_double;
    if (gemm && n > 32 && k > 8) { /* By halves, most of the work is products, which BLAS does far faster. */
        const long first = upper ? n - n / 16 * 8 : 0, rest = upper ? 0 : n / 16 * 8;
        int64_t solved = n / 16 * 8, left = n - solved;
        double minus = -1;
        gs_trsm((matrix){&AT(a, first, first), solved, solved, a.down, a.across}, (matrix){x.at + first * k, solved, k, k, 1}, upper, unit);
        gemm("N", by_rows ? "N" : "T", &k, &left, &solved, &minus, x.at + first * k, &k, &AT(a, rest, first), &pitch,
             &one, x.at + rest * k, &k, 1, 1);
        return gs_trsm((matrix){&AT(a, rest, rest), left, left, a.down, a.across}, (matrix){x.at + rest * k, left, k, k, 1}, upper, unit);
    }
    const char *half = upper != by_rows ? "U" : "L", *diagonal = unit ? "U" : "N";
    /* BLAS reads by columns, so it is given the transposed system, unless x is one column. */
    if (k == 1) trsm("L", half, by_rows ? "T" : "N", diagonal, &n, &k, &one, a.at, &pitch, x.at, &n, 1, 1, 1, 1);
    else trsm("R", half, by_rows ? "N" : "T", diagonal, &k, &n, &one, a.at, &pitch, x.at, &k, 1, 1, 1, 1);
    return 1;
}
