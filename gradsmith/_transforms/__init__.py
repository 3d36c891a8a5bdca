"""The transforms that the compiler and SciPy's solvers stand on. `gradsmith.func` publishes them."""
