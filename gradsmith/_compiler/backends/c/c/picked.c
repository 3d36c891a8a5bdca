/* The places at which a mask is true, and how many they are. One more may be written. */
KERNEL int ${name}(arrays p) {
    const uint8_t *restrict mask = p[0];
    int64_t *restrict places = p[1], count = 0;
    for (long i = 0, n = $n; i < n; i++) places[count] = i, count += mask[i] != 0;
    *(int64_t *)p[2] = count;
    return 0;
}
