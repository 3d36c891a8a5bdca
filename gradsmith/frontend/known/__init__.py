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
)

registry.LIBRARIES.update(scipy.LIBRARIES)
registry.COMPARISONS.update(numpy=scipy.compared, scipy=scipy.compared)
registry.refuses(
    "scipy.optimize",
    "a search has no derivative step by step. Solve the problem on gradsmith.numpy.stop_gradient of "
    "the parameters and end with one Newton step on the parameters themselves, or write the "
    "iteration with gradsmith.func.fixed_point.",
)
for _solvers in ("_ivp", "_ode", "_odepack_py", "_quadpack_py", "_quad_vec", "_bvp"):
    registry.refuses(
        f"scipy.integrate.{_solvers}",
        "its steps adapt to the values. Write the steps as a loop, or use a fixed rule such as "
        "scipy.integrate.simpson.",
    )
registry.refuses(
    "scipy.sparse",
    "sparse matrices take no differentiated values. Use a dense array, from `.toarray()`.",
)
