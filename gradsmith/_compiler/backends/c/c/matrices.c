/* One job of algebra.h for each matrix of a stack. */
static void ${name}_task(arrays p, long task, long worker) {
    double near[$is_small ? $room : 1], *room = $is_small ? near : (double *)p[$arrays];
    int failed = 0;
    FOR_SHARE(at, $count, $tasks) failed |= $job($arguments, room);
    ((double *)p[$arrays])[task] = failed;
}

KERNEL int ${name}(arrays p) {
    RUN(${name}_task, $tasks);
    for (long task = 0; task < $tasks; task++)
        if (((double *)p[$arrays])[task]) return gs_fail(GS_BAD_VALUE);
    return 0;
}
