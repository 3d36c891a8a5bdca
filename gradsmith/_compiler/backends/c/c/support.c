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
    static atomic_int calls;
    blas_workers = workers, blas_run = run, cores = available, calls = 0;
    const int wanted = workers && run ? MIN(2, blas_workers()) : 0;
    if (wanted) blas_run(wanted, count_call, &calls, 0);
    if (!wanted || calls != wanted) blas_run = 0;
    return blas_run != 0;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

struct job {
    task_function *function;
    arrays p;
    long tasks;
    atomic_long next_task, next_worker;
};

static _Thread_local int64_t finished; /* When this thread last ran out of tasks. */
static _Atomic int64_t alone_until;

static void *work(void *argument) {
    struct job *job = argument;
    long worker = job->next_worker++;
    for (long task; (task = job->next_task++) < job->tasks;) job->function(job->p, task, worker);
    finished = nanoseconds();
    return 0;
}

/* OpenBLAS's threads spin for a while after each product, and a second pool would have to compete
   with them. So tasks run on those very threads where OpenBLAS lends them. */
void gs_parallel(task_function *function, arrays p, long tasks) {
    struct job job = {function, p, tasks, 0, 0};
    const int64_t start = nanoseconds();
    int workers = start < alone_until ? 1 : blas_workers ? blas_workers() : cores;
    workers = MIN(MIN(workers, tasks), MOST_WORKERS);
    if (workers > 1 && blas_run) {
        blas_run(workers, work, &job, 0);
    } else {
        pthread_t threads[MOST_WORKERS];
        int started = 0, wanted = MIN(workers, tasks / 4) - 1;
        while (started < wanted && !pthread_create(threads + started, 0, work, &job)) started++;
        work(&job);
        while (started) pthread_join(threads[--started], 0);
    }
    /* On a busy machine a worker may wait a whole time slice for a core, and the caller with it.
       Working alone for a while keeps such waits to a small share of the time. */
    const int64_t end = nanoseconds(), waited = end - finished;
    if (waited > finished - start + 500000) alone_until = end + MIN(16 * waited, 250000000);
}
