/* Each notes for this thread why the call stops, and returns 1. */
enum { GS_BAD_INDEX = 1, GS_BAD_VALUE, GS_BAD_SIZE, GS_NO_MEMORY, GS_RAISED };
int gs_fail(int reason) __attribute__((cold));
int gs_out_of_bounds(int64_t index, int64_t extent) __attribute__((cold));

/* Now and then, lets Python handle its signals. Returns 1, having noted the error, if one raises. */
int gs_is_interrupted(void) __attribute__((cold));

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Python's division and remainder, which round down. The divisor is not 0. */
INLINE int64_t gs_quotient(int64_t a, int64_t b) { return b == -1 ? -a : a / b - (a % b != 0 && (a ^ b) < 0); }
INLINE int64_t gs_remainder(int64_t a, int64_t b) { return a - gs_quotient(a, b) * b; }
/* Python's meaning of a negative index. */
INLINE int64_t gs_wrapped(int64_t index, int64_t extent) { return index < 0 ? index + extent : index; }
INLINE int64_t gs_least(int64_t a, int64_t b) { return MIN(a, b); }
INLINE int64_t gs_most(int64_t a, int64_t b) { return MAX(a, b); }

/* Memory that is taken piece by piece from a list of chunks, and never moves. It starts as zeros.
   Once something has been taken, a copy of an arena marks a point to go back to. */
typedef struct { int64_t next, end; struct gs_chunk *chunk, *first; } gs_arena;
gs_arena gs_grown(gs_arena arena, int64_t bytes) __attribute__((cold));
void gs_release(const gs_arena *arena);

/* The address of some bytes, or 0 if there is no memory for them. */
INLINE int64_t gs_take(gs_arena *arena, int64_t bytes, int64_t alignment) {
    int64_t start = (arena->next + alignment - 1) & -alignment;
    if (UNLIKELY(bytes >= arena->end - start)) {
        *arena = gs_grown(*arena, bytes);
        if (!(start = arena->next)) return 0;
    }
    arena->next = start + bytes;
    return start;
}

INLINE void gs_rewind(gs_arena *arena, gs_arena mark) {
    arena->next = mark.next, arena->end = mark.end, arena->chunk = mark.chunk;
}

/* A choice between two numbers that is never a branch, and stays in the vector registers. */
INLINE double gs_chosen(_Bool condition, double a, double b) {
    typedef double reals __attribute__((vector_size(16)));
    typedef int64_t bits __attribute__((vector_size(16)));
    const bits mask = {-(int64_t)condition};
    return ((reals)(((bits)(reals){a} & mask) | ((bits)(reals){b} & ~mask)))[0];
}

/* Whether a fused multiply-add is one instruction. Clang does not define the first of these. */
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

/* x / d for a constant of moderate size. One correction of the product with its reciprocal rounds as
   the division does, short of underflow, and is several times as fast in vectors. */
INLINE double gs_divided(double x, double d) {
#if HAS_FMA
    const double near = x * (1 / d), rest = __builtin_fma(-near, d, x);
    const double better = __builtin_fma(rest, 1 / d, near);
    return (rest != 0) & (better == better) ? better : near;
#else
    return x / d;
#endif
}

/* The same choice as `gs_chosen`, in a form that GCC vectorises when the condition comes from memory. */
INLINE double gs_blended(_Bool condition, double a, double b) {
    union { double real; int64_t bits; } x = {a}, y = {b};
    x.bits = (x.bits & -(int64_t)condition) | (y.bits & ~-(int64_t)condition);
    return x.real;
}

/* A copy that goes past the caches, to memory that will not be read for a long time. It need not
   fetch what it overwrites. Other threads see it after `gs_streamed`. */
#ifdef __x86_64__
#include <emmintrin.h>
INLINE void gs_stream(void *target, const void *source, long bytes) {
    char *to = target;
    const char *from = source;
    long at = 0;
    for (; at < bytes && (uintptr_t)(to + at) % 8; at++) to[at] = from[at];
    long long word;
    if (at + 8 <= bytes && (uintptr_t)(to + at) % 16)
        memcpy(&word, from + at, 8), _mm_stream_si64((void *)(to + at), word), at += 8;
    for (; at + 16 <= bytes; at += 16) _mm_stream_si128((void *)(to + at), _mm_loadu_si128((void *)(from + at)));
    if (at + 8 <= bytes) memcpy(&word, from + at, 8), _mm_stream_si64((void *)(to + at), word), at += 8;
    for (; at < bytes; at++) to[at] = from[at];
}
INLINE void gs_streamed(void) { _mm_sfence(); }
#else
INLINE void gs_stream(void *target, const void *source, long bytes) { memcpy(target, source, bytes); }
INLINE void gs_streamed(void) {}
#endif
