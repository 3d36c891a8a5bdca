"""Which of SciPy's function and ours a call goes to, and what kind of value comes back."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import unwrap
from gradsmith.numpy._values import has_wrapped, holds

Function = TypeVar("Function", bound=Callable[..., Any])


def route(
    theirs: Callable[..., Any],
    ours: Callable[..., Any],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> Any:
    """Plain values go to SciPy. Ours gives wrapped arrays, which become Tensors for Tensors."""
    given = (*args, *kwargs.values())
    if not holds(given):
        return theirs(*args, **kwargs)
    result = ours(*args, **kwargs)
    return result if has_wrapped(given) else _as_tensors(result)


def in_place_of(theirs: Callable[..., Any]) -> Callable[[Function], Function]:
    """Makes a function stand for `theirs` wherever an argument is not plain."""

    def decorate(ours: Function) -> Function:
        implements(theirs)(ours)

        @functools.wraps(ours)
        def call(*args: object, **kwargs: object) -> Any:
            return route(theirs, ours, args, kwargs)

        return cast(Function, call)

    return decorate


def passed_through(module: ModuleType, name: str) -> Any:
    """The `__getattr__` of a module that stands for one of SciPy's."""
    if name.startswith("_"):
        raise AttributeError(f"module 'gradsmith.{module.__name__}' has no attribute {name!r}")
    return getattr(module, name)


def _as_tensors(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_as_tensors, result))
    return result if isinstance(result, bool | int) else unwrap(result)
