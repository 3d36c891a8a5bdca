#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

static _Thread_local int64_t failure[3]; /* The reason, and any index and extent. */
const int64_t *gs_failure(void) { return failure; }

int gs_fail(int reason) {
    failure[0] = reason;
    return 1;
}

int gs_out_of_bounds(int64_t index, int64_t extent) {
    failure[1] = index, failure[2] = extent;
    return gs_fail(GS_BAD_INDEX);
}

/* A chunk has 2^order bytes, of which this is the first cache line. Those that no arena holds wait
   for the next call, since new memory costs a page fault for every page. */
struct gs_chunk { struct gs_chunk *later; int order; };
enum { HEADER = 64, SMALLEST_ORDER = 16, HUGE_PAGE_ORDER = 21, USUAL_ORDER = 26, LARGEST_ORDER = 46 };
#define MOST_IDLE_BYTES ((int64_t)1 << 30)
static struct gs_chunk *idle[LARGEST_ORDER + 1];
static int64_t idle_bytes;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

static int64_t bytes_of(int order) { return (int64_t)1 << order; }

static struct gs_chunk *new_chunk(int order) {
    pthread_mutex_lock(&idle_lock);
    struct gs_chunk *chunk = idle[order];
    if (chunk) idle[order] = chunk->later, idle_bytes -= bytes_of(order);
    pthread_mutex_unlock(&idle_lock);
    if (chunk) return chunk;
    if (!(chunk = aligned_alloc(bytes_of(MIN(order, HUGE_PAGE_ORDER)), bytes_of(order)))) return 0;
#ifdef MADV_HUGEPAGE
    if (order >= HUGE_PAGE_ORDER) madvise(chunk, bytes_of(order), MADV_HUGEPAGE);
#endif
    chunk->order = order;
    return chunk;
}

/* The arena at the start of a chunk that holds more than these bytes. Without memory, `next` is 0. */
gs_arena gs_grown(gs_arena arena, int64_t bytes) {
    struct gs_chunk **link = arena.chunk ? &arena.chunk->later : &arena.first;
    arena.next = arena.end = 0;
    if (bytes >= bytes_of(LARGEST_ORDER - 3)) return arena;
    while (*link && bytes_of((*link)->order) - HEADER <= bytes) link = &(*link)->later;
    if (!*link) {
        int order = arena.chunk ? MIN(arena.chunk->order + 1, USUAL_ORDER) : SMALLEST_ORDER;
        /* Room for several such pieces keeps the unused end of a chunk small. */
        while (bytes_of(order) - HEADER <= (order < USUAL_ORDER ? 4 * bytes : bytes)) order++;
        if (!(*link = new_chunk(order))) return arena;
        (*link)->later = 0;
    }
    arena.chunk = *link;
    arena.next = (intptr_t)arena.chunk + HEADER;
    arena.end = (intptr_t)arena.chunk + bytes_of(arena.chunk->order);
    return arena;
}

void gs_release(const gs_arena *arena) {
    for (struct gs_chunk *chunk = arena->first, *later; chunk; chunk = later) {
        later = chunk->later;
        pthread_mutex_lock(&idle_lock);
        const int order = chunk->order, is_kept = idle_bytes + bytes_of(order) <= MOST_IDLE_BYTES;
        if (is_kept) chunk->later = idle[order], idle[order] = chunk, idle_bytes += bytes_of(order);
        pthread_mutex_unlock(&idle_lock);
        if (!is_kept) free(chunk);
    }
}
