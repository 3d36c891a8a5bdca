/* c = a b, or c += a b. Each matrix is followed by its strides. The first stays on the calling
   thread. The second may use BLAS's threads, so a task must not call it. The third copies b into
   rows that lie a pitch apart. */
void gs_product_$real(long m, long n, long k, const $real *a, long am, long ak, const $real *b,
                      long bk, long bn, $real *c, long cm, int add);
void gs_large_product_$real(long m, long n, long k, const $real *a, long am, long ak,
                            const $real *b, long bk, long bn, $real *c);
void gs_pack_$real($real *packed, long pitch, const $real *b, long k, long n, long bk, long bn);

/* The same for constant sizes, with k at most 16. A strip of b's columns waits in registers. */
INLINE void small_product_$real(long m, long n, long k, const $real *a, long am, long ak,
                                const $real *b, long bk, long bn, $real *c) {
    long j = 0;
#define STRIPS(width)                                                                              \
    for (; width * sizeof($real) <= 32 && n - j >= width; j += width) {                            \
        typedef $real strip __attribute__((vector_size(width * sizeof($real)), aligned(sizeof($real)))); \
        strip rows[16];                                                                            \
        _Pragma("GCC unroll 16") for (long l = 0; l < k; l++) {                                    \
            const $real *from = b + l * bk + j * bn;                                               \
            strip row = {0};                                                                       \
            if (bn == 1) row = *(const strip *)from;                                               \
            else _Pragma("GCC unroll 8") for (int t = 0; t < width; t++) row[t] = from[t * bn];    \
            rows[l] = row;                                                                         \
        }                                                                                          \
        for (long i = 0; i < m; i++) {                                                             \
            strip total = {0};                                                                     \
            _Pragma("GCC unroll 16") for (long l = 0; l < k; l++) total += a[i * am + l * ak] * rows[l]; \
            *(strip *)(c + i * n + j) = total;                                                     \
        }                                                                                          \
    }
    STRIPS(8) STRIPS(4) STRIPS(2)
#undef STRIPS
    for (long i = 0; i < m && j < n; i++) {
        $real total = 0;
#pragma GCC unroll 16
        for (long l = 0; l < k; l++) total += a[i * am + l * ak] * b[l * bk + j * bn];
        c[i * n + j] = total;
    }
}
