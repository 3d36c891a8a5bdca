#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#define MOST_WORKERS 32

static int (*blas_run)(int workers, void *function, void *arguments, int stride);
static int (*blas_workers)(void);
static int cores;

static void *count_call(void *calls) {
    atomic_fetch_add((atomic_int *)calls, 1);
    return 0;
}

/* Returns whether BLAS lends its threads. It must show that it calls a function on each, and waits. */
int gs_connect(void *workers, void *run, int available) {
    atomic_int calls[2] = {0, 0};
    blas_workers = workers, blas_run = run, cores = available;
    const int wanted = workers && run ? MIN(2, blas_workers()) : 0;
    if (wanted) blas_run(wanted, count_call, calls, sizeof *calls);
    if (!wanted || calls[0] != 1 || calls[1] != wanted - 1) blas_run = 0;
    return blas_run != 0;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

/* Each worker has a share of the tasks, the same in every loop, so it finds its rows in its own cache.
   When that is done, it helps with the shares of the others. Every other loop runs backwards through
   each share, and so begins with the rows that the one before has just left in the cache. */
struct share { _Alignas(64) atomic_long taken; long first, count; struct job *job; };
struct job { task_function *function; arrays p; int workers, backwards; struct share shares[MOST_WORKERS]; };

static _Thread_local int64_t finished; /* When this thread last ran out of tasks. */
static _Atomic int64_t alone_until;

static void *work(void *argument) {
    struct job *job = ((struct share *)argument)->job;
    const int worker = (struct share *)argument - job->shares;
    for (int i = 0; i < job->workers; i++) {
        struct share *share = job->shares + (worker + i) % job->workers;
        for (long n; share->taken < share->count && (n = share->taken++) < share->count;)
            job->function(job->p, share->first + (job->backwards ? share->count - 1 - n : n), worker);
    }
    finished = nanoseconds();
    return 0;
}

/* OpenBLAS's threads spin for a while after each product, and a second pool would have to compete
   with them. So tasks run on those very threads where OpenBLAS lends them. */
void gs_parallel(task_function *function, arrays p, long tasks) {
    const int64_t start = nanoseconds();
    int workers = start < alone_until ? 1 : blas_workers ? blas_workers() : cores;
    workers = MAX(1, MIN(MIN(workers, blas_run ? tasks : tasks / 4), MOST_WORKERS));
    static _Thread_local int backwards;
    struct job job;
    job.function = function, job.p = p, job.workers = workers, job.backwards = backwards ^= 1;
    for (int i = 0; i < workers; i++) {
        struct share *share = job.shares + i;
        atomic_init(&share->taken, 0);
        share->first = i * tasks / workers, share->count = (i + 1) * tasks / workers - share->first;
        share->job = &job;
    }
    if (workers > 1 && blas_run) {
        blas_run(workers, work, job.shares, sizeof(struct share));
    } else {
        pthread_t threads[MOST_WORKERS];
        int started = 1;
        while (started < workers && !pthread_create(threads + started, 0, work, job.shares + started)) started++;
        work(job.shares);
        while (--started) pthread_join(threads[started], 0);
    }
    /* On a busy machine a worker may wait a whole time slice for a core, and the caller with it.
       Working alone for a while keeps such waits to a small share of the time. */
    const int64_t end = nanoseconds(), waited = end - finished;
    if (waited > finished - start + 500000) alone_until = end + MIN(16 * waited, 250000000);
}
