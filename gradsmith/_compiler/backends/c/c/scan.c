KERNEL int ${name}(arrays p) {
    $starts
    for (long count = 0; $goes_on; count++) {
        const long step = $row;
        $moves
        if ($body((void *[]){$places}, 0, p[$work])) return 1;
    }
    return 0;
}
