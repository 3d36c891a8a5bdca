"""Which of NumPy's functions are covered. The modules by topic fill these tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from gradsmith.numpy._layouts import as_numpy_lays_out
from gradsmith.numpy._values import NotDifferentiable

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
COMPOSED_UFUNCS: dict[Any, Callable[..., Any]] = {}  # Those that no single operator stands for.
REFUSED: dict[str, str] = {}  # The reason, by the function's full name.


class Unsupported(NotDifferentiable, NotImplementedError):
    """NumPy has this option, and we do not."""


def implements(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    """Registers what runs when NumPy hands one of these functions or ufuncs a wrapped array."""

    def register(implementation: Function) -> Function:
        for function in functions:
            table = COMPOSED_UFUNCS if hasattr(function, "nin") else FUNCTIONS
            table[function] = as_numpy_lays_out(function, implementation)
        return implementation

    return register


def full_name(function: Callable[..., Any]) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"


def implementation_of(function: Callable[..., Any]) -> Callable[..., Any]:
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    name = full_name(function)
    reason = REFUSED.get(name, "it is not covered")
    raise NotDifferentiable(f"gradsmith cannot differentiate through {name}: {reason}")


def only(name: str, keyword: str, value: object, *supported: object) -> None:
    """Refuse every value of a keyword but those that are supported."""
    if not (value in supported if type(value) is str else id(value) in map(id, supported)):
        raise Unsupported(f"{name}: {keyword}={value!r} is not supported by gradsmith")
