/* The argument is a Python tuple of ndarrays, which the caller keeps alive. Reading their addresses
   here costs far less than asking for them in Python, and needs no GIL. */
int ${name}(const char *tuple) {
    void *p[$count + 2];
    for (int i = 0; i < $count + 2; i++) {
        const char *array = ((char *const *)(tuple + $items))[i];
        char *data = *(char *const *)(array + $data);
        p[i] = i < $count ? data : data + (-(uintptr_t)data & 63);
    }
    return $function(p, p[$count], p[$count + 1]);
}
