"""Runs unchanged NumPy, SciPy and `math` code on differentiable values.

NumPy's protocols never see `np.zeros(n)`, `np.array([a, b])` or `math.exp(x)`, so the function that
runs is a rewritten copy. The flow is:

    source, rewriting     a function's checked source, and the copy in which a dispatcher sees all
    dispatcher, calls     what each operator, store and call then does
    registry, known/      what stands in for the calls of Python, `math`, NumPy and SciPy
    shadows, lifetime     plain arrays that take differentiated values, and what outlives the call
    nests, members        where among a call's arguments the differentiable arrays are
    uncovering            how code that is not rewritten is shown those values
    recalls, staleness    models that would reuse the result of an earlier call
    spellings             values that would come back from text as constants
    assumptions, division what a trace takes for granted, and the errors of Python's numbers
    running               the way in
"""

from gradsmith.frontend import known  # noqa: F401  (It fills the registry.)
from gradsmith.frontend.running import original, rewritten, run

__all__ = ["original", "rewritten", "run"]
