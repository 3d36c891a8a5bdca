/* Linear algebra on one matrix, in double precision. Each job takes its operands, its results, which
   are dense, its options, and room for n + 2 rows. It returns 1 where its kernel raises an error.
   Inlined with constant sizes, small ones need no call. Larger ones go to LAPACK. */
typedef struct {
    double *at;
    long rows, columns, down, across;
} matrix;
#define AT(a, i, j) (a).at[(i) * (a).down + (j) * (a).across]
#define FOR_CELLS(a) for (long i = 0; i < (a).rows; i++) for (long j = 0; j < (a).columns; j++)
#define LARGEST_INLINE_MATRIX 16

/* Each returns 0, having done nothing, if the library cannot do it. */
int gs_getrf(int64_t n, double *a, int64_t *pivots);
int gs_potrf(int64_t n, double *a, int64_t *info);
int gs_trsm(matrix a, matrix x, int upper, int unit);

INLINE matrix transposed(matrix a) { return (matrix){a.at, a.columns, a.rows, a.across, a.down}; }

INLINE void exchange_rows(matrix a, long first, long second) {
    for (long j = 0; first != second && j < a.columns; j++) {
        const double kept = AT(a, first, j);
        AT(a, first, j) = AT(a, second, j), AT(a, second, j) = kept;
    }
}

/* Overwrites x with the solution that one triangle of a gives. */
INLINE void substitute(matrix a, matrix x, int upper, int unit) {
    const long n = a.rows;
    if (n > LARGEST_INLINE_MATRIX && gs_trsm(a, x, upper, unit)) return;
    for (long done = 0; done < n; done++) {
        const long i = upper ? n - 1 - done : done;
        for (long l = upper ? i + 1 : 0; l < (upper ? n : i); l++) {
            const double factor = AT(a, i, l);
#pragma omp simd
            for (long j = 0; j < x.columns; j++) AT(x, i, j) -= factor * AT(x, l, j);
        }
        const double pivot = AT(a, i, i);
#pragma omp simd
        for (long j = 0; j < (unit ? 0 : x.columns); j++) AT(x, i, j) /= pivot;
    }
}

/* Clears a column below its pivot, and leaves the multipliers there. */
INLINE void eliminate(matrix a, long step) {
    for (long i = step + 1; AT(a, step, step) != 0 && i < a.rows; i++) {
        const double factor = AT(a, i, step) /= AT(a, step, step);
        for (long j = step + 1; j < a.rows; j++) AT(a, i, j) -= factor * AT(a, step, j);
    }
}

typedef struct {
    matrix packed;
    int64_t *pivots;
    int is_singular;
} lu_factors;

INLINE lu_factors factorised(matrix a, double *room) {
    const long n = a.rows;
    lu_factors lu = {{room, n, n, 1, n}, (int64_t *)(room + n * n), 0};
    FOR_CELLS(a) AT(lu.packed, j, i) = AT(a, j, i);
    if (n <= LARGEST_INLINE_MATRIX || !gs_getrf(n, room, lu.pivots))
        for (long step = 0; step < n; step++) {
            long best = step;
            for (long i = step + 1; i < n; i++)
                if (fabs(AT(lu.packed, i, step)) > fabs(AT(lu.packed, best, step))) best = i;
            exchange_rows(lu.packed, step, lu.pivots[step] = best);
            eliminate(lu.packed, step);
        }
    for (long i = 0; i < n; i++) lu.is_singular |= AT(lu.packed, i, i) == 0;
    return lu;
}

INLINE int solve_in_place(lu_factors lu, matrix x) {
    for (long i = 0; i < x.rows; i++) exchange_rows(x, i, lu.pivots[i]);
    substitute(lu.packed, x, 0, 1);
    substitute(lu.packed, x, 1, 0);
    return lu.is_singular;
}

INLINE int solve(matrix a, matrix b, matrix x, double *room) {
    FOR_CELLS(x) AT(x, i, j) = AT(b, i, j);
    return solve_in_place(factorised(a, room), x);
}

INLINE int invert(matrix a, matrix x, int must_exist, double *room) {
    FOR_CELLS(x) AT(x, i, j) = i == j;
    if (!solve_in_place(factorised(a, room), x)) return 0;
    FOR_CELLS(x) AT(x, i, j) = NAN;
    return must_exist;
}

INLINE int solve_triangular(matrix a, matrix b, matrix x, int upper, int unit, double *room) {
    FOR_CELLS(x) AT(x, i, j) = AT(b, i, j);
    return substitute(a, x, upper, unit), 0;
}

/* The pivots count from 1, as lu_factor's do. */
INLINE int lu_factor(matrix a, matrix packed, matrix pivots, double *room) {
    const lu_factors lu = factorised(a, room);
    FOR_CELLS(a) AT(packed, i, j) = AT(lu.packed, i, j);
    for (long i = 0; i < a.rows; i++) pivots.at[i] = lu.pivots[i] + 1;
    return 0;
}

INLINE int solve_factored(matrix b, matrix packed, matrix pivots, matrix x, int adjoint, double *room) {
    const long n = x.rows;
    const lu_factors lu = {packed, (int64_t *)room, 0};
    for (long i = 0; i < n; i++) {
        const double pivot = AT(pivots, 0, i);
        if (AT(packed, i, i) == 0 || !(1 <= pivot && pivot <= n)) return 1;
        lu.pivots[i] = pivot - 1;
    }
    FOR_CELLS(x) AT(x, i, j) = AT(b, i, j);
    if (!adjoint) return solve_in_place(lu, x);
    substitute(transposed(packed), x, 0, 0);
    substitute(transposed(packed), x, 1, 1);
    for (long i = n - 1; i >= 0; i--) exchange_rows(x, i, lu.pivots[i]);
    return 0;
}

/* A product as a fraction and a power of two, so that no part of it leaves the range. */
typedef struct {
    double fraction;
    long power;
} wide_product;

INLINE wide_product wide_times(wide_product x, double factor) {
    const double plain = x.fraction * factor;
    if (0x1p-500 < fabs(plain) && fabs(plain) < 0x1p500) return (wide_product){plain, x.power};
    int own = 0, other = 0;
    const double fraction = frexp(x.fraction, &own) * frexp(factor, &other);
    return (wide_product){fraction, isfinite(fraction) ? x.power + own + other : 0};
}

INLINE double narrowed(wide_product x) {
    return x.power ? ldexp(x.fraction, MAX(-4096, MIN(x.power, 4096))) : x.fraction;
}

INLINE wide_product wide_determinant(matrix a, double *room) {
    const lu_factors lu = factorised(a, room);
    wide_product product = {1, 0};
    for (long i = 0; i < a.rows; i++)
        product = wide_times(product, lu.pivots[i] == i ? AT(lu.packed, i, i) : -AT(lu.packed, i, i));
    return lu.is_singular ? (wide_product){0, 0} : product;
}

INLINE int determinant(matrix a, matrix result, double *room) {
    return *result.at = narrowed(wide_determinant(a, room)), 0;
}

INLINE int signed_logarithm(matrix a, matrix sign, matrix logarithm, double *room) {
    const wide_product product = wide_determinant(a, room);
    *sign.at = product.fraction == 0 ? 0 : product.fraction < 0 ? -1 : 1;
    *logarithm.at = log(fabs(product.fraction)) + product.power * 0x1.62e42fefa39efp-1;
    return 0;
}

/* Complete pivoting gives P a Q = L D U, with unit triangles whose elements are at most 1. Then the
   adjugate of a is +-Q U^-1 adj(D) L^-1 P, and adj(D) needs no division, so a may be singular. */
INLINE int cofactor_matrix(matrix a, matrix result, double *room) {
    const long n = a.rows;
    const matrix lu = {room, n, n, n, 1}, x = transposed(result);
    int64_t *rows = (int64_t *)(room + n * n), *columns = rows + n;
    double sign = 1, broken = 0;
    if (n <= 2) {
        FOR_CELLS(a) AT(result, i, j) = n == 1 ? 1 : i == j ? AT(a, 1 - i, 1 - j) : -AT(a, 1 - i, 1 - j);
        return 0;
    }
    FOR_CELLS(a) broken += 0 * (AT(lu, i, j) = AT(a, i, j)), AT(x, i, j) = i == j;
    for (long step = 0; step < n; step++) {
        long row = step, column = step;
        for (long i = step; i < n; i++)
            for (long j = step; j < n; j++)
                if (fabs(AT(lu, i, j)) > fabs(AT(lu, row, column))) row = i, column = j;
        exchange_rows(lu, step, rows[step] = row), exchange_rows(x, step, row);
        exchange_rows(transposed(lu), step, columns[step] = column);
        sign *= (row == step) == (column == step) ? 1 : -1;
        eliminate(lu, step);
    }
    for (long i = 0; i < n; i++)
        for (long l = 0; l < i; l++)
            for (long j = 0; j < n; j++) AT(x, i, j) -= AT(lu, i, l) * AT(x, l, j);
    for (long i = n - 1; i >= 0; i--) {
        wide_product others = {sign + broken, 0};
        for (long l = 0; l < n; l++) others = l == i ? others : wide_times(others, AT(lu, l, l));
        for (long j = 0; j < n; j++) AT(x, i, j) = narrowed(wide_times(others, AT(x, i, j)));
        for (long l = i + 1; AT(lu, i, i) != 0 && l < n; l++) {
            const double factor = AT(lu, i, l) / AT(lu, i, i);
            for (long j = 0; factor != 0 && j < n; j++) AT(x, i, j) -= factor * AT(x, l, j);
        }
    }
    for (long i = n - 1; i >= 0; i--) exchange_rows(x, i, columns[i]);
    return 0;
}

/* `failed` gets the order of the first leading minor that is not positive, or 0. */
INLINE int cholesky(matrix given, matrix result, matrix failed, int upper, int must_exist, double *room) {
    const long n = given.rows;
    const matrix a = upper ? transposed(given) : given, lower = {room, n, n, 1, n};
    int64_t info = 0;
    FOR_CELLS(a) AT(lower, j, i) = j < i ? 0 : AT(a, j, i);
    if (n <= LARGEST_INLINE_MATRIX || !gs_potrf(n, room, &info))
        for (long j = 0; j < n; j++) {
            for (long l = 0; l < j; l++)
                for (long i = j; i < n; i++) AT(lower, i, j) -= AT(lower, i, l) * AT(lower, j, l);
            const double root = AT(lower, j, j) = sqrt(AT(lower, j, j));
            for (long i = j + 1; i < n; i++) AT(lower, i, j) /= root;
        }
    for (long i = 0; i < n && !info; i++) info = AT(lower, i, i) > 0 ? 0 : i + 1;
    FOR_CELLS(a) AT(result, i, j) = info ? NAN : upper ? AT(lower, j, i) : AT(lower, i, j);
    *failed.at = info;
    return must_exist && info;
}

INLINE int cholesky_solve(matrix b, matrix lower, matrix x, double *room) {
    solve_triangular(lower, b, x, 0, 0, room);
    return substitute(transposed(lower), x, 1, 0), 0;
}

INLINE int mirrored(matrix a, matrix result, double *room) {
    FOR_CELLS(a) AT(result, i, j) = j <= i ? AT(a, i, j) : AT(a, j, i);
    return 0;
}

/* A copy of a matrix that has no element of some kind. */
#define REFUSING(name, condition)                                    \
    INLINE int name(matrix a, matrix result, double *room) {         \
        int found = 0;                                               \
        FOR_CELLS(a) {                                               \
            const double x = AT(result, i, j) = AT(a, i, j);         \
            found |= condition;                                      \
        }                                                            \
        return found;                                                \
    }
REFUSING(only_finite, !(fabs(x) < INFINITY))
REFUSING(only_lower, j > i && x != 0)
REFUSING(nonzero_diagonal, j == i && x == 0)
