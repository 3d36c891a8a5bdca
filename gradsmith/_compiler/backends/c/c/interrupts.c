#include <time.h>

/* These belong to Python's stable ABI. */
int PyGILState_Ensure(void), PyErr_CheckSignals(void);
void PyGILState_Release(int), PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
static _Thread_local void *raised[3];

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000 + now.tv_nsec / 1000000;
}

int gs_is_interrupted(void) {
    static _Thread_local int64_t next;
    if (milliseconds() < next) return 0;
    const int state = PyGILState_Ensure();
    if (PyErr_CheckSignals()) PyErr_Fetch(raised, raised + 1, raised + 2);
    PyGILState_Release(state);
    next = milliseconds() + 100;
    return raised[0] && gs_fail(GS_RAISED);
}

/* Raises what was noted, if anything. The caller holds the GIL. */
void gs_raise_interrupt(void) {
    if (raised[0]) PyErr_Restore(raised[0], raised[1], raised[2]);
    raised[0] = 0;
}
