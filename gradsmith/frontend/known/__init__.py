"""What the front end knows of Python and its libraries. Each module fills the registry."""

from gradsmith.frontend import registry
from gradsmith.frontend.known import (  # noqa: F401
    builtins,
    draws,
    math,
    numpy,
    pandas,
    printing,
    scipy,
    standard,
    threads,
    walks,
)

registry.LIBRARIES.update(scipy.LIBRARIES)
registry.COMPARISONS.update(numpy=scipy.compared, scipy=scipy.compared)
registry.refuses(
    "scipy.optimize",
    "a search has no derivative step by step. Use a solver that is covered, such as root or "
    "minimize. Or solve on gradsmith.numpy.stop_gradient of the parameters, and hand the answer to "
    "gradsmith.func.implicit.",
)
for _solvers in ("_ivp", "_ode", "_odepack_py", "_quadpack_py", "_quad_vec", "_bvp"):
    registry.refuses(
        f"scipy.integrate.{_solvers}",
        "its steps adapt to the values. Use solve_ivp, odeint, quad, quad_vec, dblquad or tplquad, "
        "which are covered.",
    )
registry.refuses(
    "scipy.sparse",
    "this part of scipy.sparse takes no differentiated values. Use a dense array, from `.toarray()`.",
)
