/* A copy of integers, none of which may be zero. */
INLINE int ${name}(arrays p) {
    int found = 0;
    for (long i = 0; i < $count; i++) found |= !((($real *)p[1])[i] = ((const $real *)p[0])[i]);
    return found && gs_fail(GS_BAD_VALUE);
}
