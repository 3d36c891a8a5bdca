"""Which of SciPy's function and ours a call goes to, and what kind of value comes back."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from gradsmith.frontend.registry import Arguments, Callee, Keywords, implements
from gradsmith.numpy._array import unwrap
from gradsmith.numpy._values import has_wrapped, holds

Function = TypeVar("Function", bound=Callable[..., Any])
# The options that only say how to find a result.
_HINTS = "overwrite_", "lwork", "plan", "tol", "traceA", "use_umfpack", "workers"


def route(theirs: Callee, ours: Callee, args: Arguments, kwargs: Keywords) -> Any:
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


def with_options_of(theirs: Callee) -> Callable[[Function], Function]:
    """Registers a function that is given its arguments by name, with the defaults of `theirs`.

    It is given none of the hints, and it may return NotImplemented for a batch. SciPy's wrapper
    then calls the function inside it for each member.
    """
    signature = inspect.signature(theirs)
    parameters = signature.parameters.values()
    positions = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    hints = {name for name in defaults if name.startswith(_HINTS)}

    def register(ours: Function) -> Function:
        @implements(theirs, inspect.unwrap(theirs))
        def call(*given: object, **named: object) -> Any:
            options = dict(zip(positions, given, strict=False), **named)
            if len(options) < len(given) + len(named):
                signature.bind(*given, **named)  # It says which argument is one too many.
            return ours(
                **{name: v for name, v in (defaults | options).items() if name not in hints}
            )

        return ours

    return register


def passed_through(module: ModuleType, name: str) -> Any:
    """The `__getattr__` of a module that stands for one of SciPy's."""
    if name.startswith("_"):
        raise AttributeError(f"module 'gradsmith.{module.__name__}' has no attribute {name!r}")
    return getattr(module, name)


def _as_tensors(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_as_tensors, result))
    return result if isinstance(result, bool | int) else unwrap(result)
