/* A compiler may start OpenMP's own `max` from the lowest finite number. */
#pragma omp declare reduction(highest : float, double : omp_out = MAX(omp_in, omp_out)) initializer(omp_priv = -INFINITY)

/* The extremes in which NaN wins. */
#define LARGEST(a, b) (((b) > (a)) | ((b) != (b)) ? (b) : (a))
#define SMALLEST(a, b) (((b) < (a)) | ((b) != (b)) ? (b) : (a))
#pragma omp declare reduction(largest : float, double : omp_out = LARGEST(omp_out, omp_in)) initializer(omp_priv = -INFINITY)
#pragma omp declare reduction(smallest : float, double : omp_out = SMALLEST(omp_out, omp_in)) initializer(omp_priv = INFINITY)

/* Inline and without branches, so the same to the last bit in a vector lane and alone. */
#if HAS_FMA
#define FMA(a, b, c) __builtin_fma(a, b, c)
#define FMAF(a, b, c) __builtin_fmaf(a, b, c)
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#define FMAF FMA
#endif

/* exp(r) - 1 for |r| <= log(2) / 2, by Taylor's series. Its two halves run side by side. */
INLINE float expm1_near_float(float r) {
    float square = r * r;
    float even = FMAF(FMAF(1.0f / 720, square, 1.0f / 24), square, 0.5f);
    float odd = FMAF(FMAF(1.0f / 5040, square, 1.0f / 120), square, 1.0f / 6);
    return FMAF(FMAF(odd, r, even), square, r);
}

INLINE double expm1_near_double(double r) {
    double square = r * r;
    double even = FMA(FMA(1.0 / 479001600, square, 1.0 / 3628800), square, 1.0 / 40320);
    double odd = FMA(FMA(1.0 / 6227020800, square, 1.0 / 39916800), square, 1.0 / 362880);
    even = FMA(FMA(FMA(even, square, 1.0 / 720), square, 1.0 / 24), square, 0.5);
    odd = FMA(FMA(FMA(odd, square, 1.0 / 5040), square, 1.0 / 120), square, 1.0 / 6);
    return FMA(FMA(odd, r, even), square, r);
}

/* With x = n log 2 + r, exp(x) = 2^n exp(r). The power is applied in two halves, so that overflow
   and gradual underflow come from the products. Adding 1.5 * 2^23 rounds, and leaves n in the bits. */
INLINE float exp_float(float x) {
    union { float real; int32_t bits; } rounded, low, high;
    x = 90.0f < x ? 90.0f : x;
    int vanishes = x < -104.0f; /* A product that underflows is slow on some CPUs. */
    x = vanishes ? 0.0f : x;
    rounded.real = FMAF(x, 0x1.715476p0f, 0x1.8p23f);
    float n = rounded.real - 0x1.8p23f;
    float r = FMAF(n, -0x1.7f7d1cp-20f, FMAF(n, -0x1.62e4p-1f, x));
    int32_t power = rounded.bits - 0x4b400000 + 254, half = power >> 1;
    low.bits = (uint32_t)half << 23, high.bits = (uint32_t)(power - half) << 23;
    float y = FMAF(expm1_near_float(r), low.real, low.real) * high.real;
    return vanishes ? 0.0f : y;
}

INLINE double exp_double(double x) {
    union { double real; uint64_t bits; } rounded, low, high;
    x = 711.0 < x ? 711.0 : x;
    x = -746.0 > x ? -746.0 : x;
    rounded.real = FMA(x, 0x1.71547652b82fep0, 0x1.8p52);
    double n = rounded.real - 0x1.8p52;
    double r = FMA(n, -0x1.a39ef35793c76p-33, FMA(n, -0x1.62e42feep-1, x));
    double y = 1 + expm1_near_double(r);
    uint64_t power = rounded.bits - 0x4338000000000000 + 2046, half = power >> 1;
    low.bits = half << 52, high.bits = (power - half) << 52;
    return y * low.real * high.real;
}

/* tanh |x| = t / (t + 2), with t = exp(2 |x|) - 1 = 2^n (exp(r) - 1) + (2^n - 1). */
INLINE float tanh_float(float x) {
    union { float real; uint32_t bits; } rounded, power;
    float twice = 2 * fabsf(x);
    twice = 20.0f < twice ? 20.0f : twice;
    rounded.real = FMAF(twice, 0x1.715476p0f, 0x1.8p23f);
    float n = rounded.real - 0x1.8p23f;
    float r = FMAF(n, -0x1.7f7d1cp-20f, FMAF(n, -0x1.62e4p-1f, twice));
    power.bits = (rounded.bits + 127) << 23;
    float t = FMAF(power.real, expm1_near_float(r), power.real - 1);
    return copysignf(t / (t + 2), x);
}

INLINE double tanh_double(double x) {
    union { double real; uint64_t bits; } rounded, power;
    double twice = 2 * fabs(x);
    twice = 40.0 < twice ? 40.0 : twice;
    rounded.real = FMA(twice, 0x1.71547652b82fep0, 0x1.8p52);
    double n = rounded.real - 0x1.8p52;
    double r = FMA(n, -0x1.a39ef35793c76p-33, FMA(n, -0x1.62e42feep-1, twice));
    power.bits = (rounded.bits + 1023) << 52;
    double t = FMA(power.real, expm1_near_double(r), power.real - 1);
    return copysign(t / (t + 2), x);
}

/* It wraps around, and a negative power rounds towards zero. */
INLINE int64_t integer_power(int64_t base, int64_t exponent) {
    uint64_t result = 1, square = base;
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    for (; exponent; exponent >>= 1, square *= square) result *= exponent & 1 ? square : 1;
    return result;
}

/* As SciPy has it. Plain `lgamma` would write the sign to a global. */
double lgamma_r(double x, int *sign);
INLINE double log_gamma(double x) { return x == -INFINITY ? x : lgamma_r(x, &(int){0}); }

/* The recurrence leads up to 10, where the asymptotic series holds. Negative numbers are reflected. */
static __attribute__((unused)) double digamma(double x) {
    const double pi = 0x1.921fb54442d18p1, root = 0x1.762d86356be3fp0;
    if (x <= 0) return x == 0 ? -1 / x : x == floor(x) ? NAN : digamma(1 - x) - pi / tan(pi * (x - rint(x)));
    if (fabs(x - root) < 0.5) { /* As differences from the root, the terms keep their digits. */
        const double gap = x - root - 9.549995429965697e-17, u = 1 / (x + 16), v = 1 / (root + 16);
        const double uu = u * u, vv = v * v, pair = uu + vv, squares = uu * uu + vv * vv;
        double series = 1.0 / 12 - pair / 120 + (squares + uu * vv) / 252 - pair * squares / 240;
        double total = u * v * (0.5 + (u + v) * (series + 5 * squares * squares / 528));
        for (int k = 15; k >= 0; k--) total += 1 / ((x + k) * (root + k));
        return gap * total + log1p(gap * v);
    }
    double total = 0;
    for (; x < 10; x++) total -= 1 / x;
    const double t = 1 / (x * x), tail = 1.0 / 132 - t * (691.0 / 32760 - t / 12);
    return total + log(x) - 0.5 / x - t * (1.0 / 12 - t * (1.0 / 120 - t * (1.0 / 252 - t * (1.0 / 240 - t * tail))));
}
