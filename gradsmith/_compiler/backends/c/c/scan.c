KERNEL int ${name}(arrays p) {
    $starts
    for (long count = 0; count < $length; count++) {
        const long step = $reverse ? $length - 1 - count : count;
        $moves
        if ($body((void *[]){$places}, 0, p[$work])) return 1;
    }
    return 0;
}
