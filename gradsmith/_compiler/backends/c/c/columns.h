/* Jobs like those of algebra.h that work down each column, with room for one of them. */

INLINE int product(matrix x, matrix result, double *room) {
    FOR_CELLS(x) result.at[j] = i ? result.at[j] * AT(x, i, j) : AT(x, i, j);
    return 0;
}

INLINE int running_product(matrix x, matrix result, double *room) {
    FOR_CELLS(x) AT(result, i, j) = i ? AT(result, i - 1, j) * AT(x, i, j) : AT(x, i, j);
    return 0;
}

INLINE wide_product wide_both(wide_product x, wide_product y) {
    return wide_times((wide_product){x.fraction, x.power + y.power}, y.fraction);
}

/* For each element, the product of the others. */
INLINE int product_of_others(matrix x, matrix result, double *room) {
    for (long j = 0; j < x.columns; j++) {
        wide_product before = {1, 0}, after = {1, 0};
        for (long i = 0; i < x.rows; i++) {
            AT(result, i, j) = before.fraction, room[i] = before.power;
            before = wide_times(before, AT(x, i, j));
        }
        for (long i = x.rows - 1; i >= 0; i--) {
            AT(result, i, j) = narrowed(wide_both((wide_product){AT(result, i, j), room[i]}, after));
            after = wide_times(after, AT(x, i, j));
        }
    }
    return 0;
}

INLINE wide_product wide_plus(wide_product x, double term) {
    if (!x.power || x.fraction == 0) return (wide_product){x.fraction + term, 0};
    if (term == 0) return x;
    if (x.power < 0) return (wide_product){narrowed(x) + term, 0};
    return (wide_product){x.fraction + narrowed((wide_product){term, -x.power}), x.power};
}

/* The product before each element, times the sum that Horner's rule gives for what follows it. */
INLINE int running_product_backward(matrix grad, matrix x, matrix products, matrix result, double *room) {
    for (long j = 0; j < x.columns; j++) {
        wide_product before = {1, 0}, sum = {0, 0};
        for (long i = 0; i < x.rows; i++) {
            AT(result, i, j) = before.fraction, room[i] = before.power;
            before = wide_times(before, AT(x, i, j));
        }
        for (long i = x.rows - 1; i >= 0; i--) {
            sum = wide_plus(sum, AT(grad, i, j));
            AT(result, i, j) = narrowed(wide_both((wide_product){AT(result, i, j), room[i]}, sum));
            sum = wide_times(sum, AT(x, i, j));
        }
    }
    return 0;
}

/* NumPy's "full" or "valid" convolution of two columns. */
INLINE int convolved(matrix x, matrix y, matrix result, int whole, double *room) {
    const matrix a = x.rows < y.rows ? y : x, taps = x.rows < y.rows ? x : y;
    const long skipped = whole ? 0 : taps.rows - 1;
    for (long i = 0; i < result.rows; i++) result.at[i] = 0;
    for (long l = 0; l < taps.rows; l++) {
        const double tap = AT(taps, l, 0);
        const long first = MAX(0, l - skipped), end = MIN(result.rows, a.rows + l - skipped);
#pragma omp simd
        for (long i = first; i < end; i++) result.at[i] += tap * AT(a, i + skipped - l, 0);
    }
    return 0;
}

/* Where each value would go in a sorted column, in which NaN is last. */
INLINE int insertion_points(matrix sorted, matrix values, matrix result, int right, double *room) {
#define PRECEDES(a, b) ((a) < (b) || ((b) != (b) && (a) == (a)))
    for (long i = 0; i < values.rows; i++) {
        long low = 0, high = sorted.rows;
        while (low < high) {
            const long middle = (low + high) / 2;
            const double known = AT(sorted, middle, 0), value = AT(values, i, 0);
            if (right ? !PRECEDES(value, known) : PRECEDES(known, value)) low = middle + 1;
            else high = middle;
        }
        result.at[i] = low;
    }
#undef PRECEDES
    return 0;
}
