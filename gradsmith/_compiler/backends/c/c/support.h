#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define KERNEL static __attribute__((noinline))
#define VECTOR __attribute__((simd("notinbranch"), const, nothrow))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* A kernel takes the addresses of its arrays. Its work is cut into tasks by shape alone, so results
   do not depend on which worker runs which. A worker's number is less than the count of tasks. */
typedef void *const *arrays;
typedef void task_function(arrays p, long task, long worker);
void gs_parallel(task_function *function, arrays p, long tasks);

/* A task's share of some items. */
#define FOR_SHARE(i, items, tasks) \
    for (long i = task * (items) / (tasks); i < (task + 1) * (items) / (tasks); i++)
#define RUN(function, tasks) ((tasks) > 1 ? gs_parallel(function, p, tasks) : function(p, 0, 0))
