"""Running a function, or a graph, on values that write down each operator call."""
