"""Where each call goes: to a registered implementation, to a rewritten copy, or to itself."""

from __future__ import annotations

import dataclasses
import functools
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from gradsmith.frontend import foreign, lifetime, nests, registry
from gradsmith.frontend.nests import ATOMS
from gradsmith.frontend.origins import Origin, module_of, origin_of
from gradsmith.frontend.registry import (
    ADAPTERS,
    ENTRIES,
    FAMILIES,
    Arguments,
    Callee,
    Keywords,
    Thunk,
)
from gradsmith.frontend.rewriting import Dispatched, Pass, rewritten_code
from gradsmith.frontend.shadows import STAND_INS, results_seen, seen
from gradsmith.frontend.source import ByCode, nested_codes, source_of
from gradsmith.frontend.uncovering import uncovered
from gradsmith.numpy._labelled import aligned, bare, has_axes, without_labels
from runtime.operators.registry import packs
from runtime.scopes import ensured

# These call the user's functions, or read arrays by themselves, so they are followed too.
_FOLLOWED = frozenset({"contextlib", "copy", "functools"})
_COMPUTING = frozenset({"colorsys", "random", "statistics"})  # These use `math` on their arguments.
_DEEPEST_FORMULA = 20_000  # Frames.
_raising_limit = threading.Lock()  # Two threads would each restore what the other had set.
_REACH = 3  # How many objects deep a library's function is taken to look for its data.
# For the adapters of whole kinds of callables, by their type.
BY_TYPE: dict[type, registry.Adapter] = {}


class Deferred:
    """Stands in a class for a member that is made only when it is wanted."""

    fetch: Callable[[], Any]


def special(kind: type, name: str) -> Any:
    """What a class defines under this name, as Python finds a special method. Else None."""
    for base in kind.__mro__:
        if name in (members := base.__dict__):
            found = members[name]
            return found.fetch() if issubclass(type(found), Deferred) else found
    return None


class Calls:
    """The half of a dispatcher that decides on calls.

    Each method gives a thunk, which the rewritten code calls itself. So the callee finds the user's
    frame behind it, as `super()`, `warnings` and `logging` need.
    """

    passes: tuple[type[Pass], ...] = (Dispatched,)

    def __init__(self) -> None:
        self.copies: ByCode[CodeType | bool] = ByCode()  # True for a copy, False for no source.

    def call(self, function: Callee, /, *arguments: object, **keywords: object) -> Thunk:
        found = ADAPTERS.get(id(function))
        adapter = found[1] if found else BY_TYPE.get(type(function))
        if adapter and (thunk := adapter(self, function, arguments, keywords)):
            return thunk
        if type(function) is FunctionType and id(function) not in ENTRIES:
            if id(function.__code__) in self.copies and self._is_users(function):
                return self.python(function, arguments, keywords)
        return self.looked_up(function, arguments, keywords)

    def python(self, function: FunctionType, arguments: Arguments, keywords: Keywords) -> Thunk:
        """A function that is to be rewritten. Without source it runs as it is."""
        copy = (
            function if self.copies.get(id(function.__code__)) is True else self.copy_of(function)
        )
        if copy is None:
            return self.opaque(*uncovered((function, arguments, keywords)))
        return partial(copy, *arguments, **keywords)

    def known(
        self, function: Callee, implementation: Callee, arguments: Arguments, keywords: Keywords
    ) -> Thunk:
        """A function that something else stands in for."""
        return partial(implementation, *arguments, **keywords)

    def opaque(self, function: Callee, arguments: Arguments, keywords: Keywords) -> Thunk:
        """Code that runs as it is."""
        return partial(function, *arguments, **keywords)

    def callback(self, function: Callee) -> Callable[..., Any]:
        """`function` for code that is not rewritten to call, so that the call is still seen."""
        return partial(self._called, function)

    def _called(self, function: Callee, /, *arguments: object, **keywords: object) -> Any:
        return results_seen(self.call(function, *arguments, **keywords)())

    def rewrites(self, function: FunctionType, arguments: Arguments, keywords: Keywords) -> bool:
        origin = origin_of(function.__code__.co_filename)
        if origin is Origin.LIBRARY:
            return nests.holds((*arguments[1:], keywords, *arguments[:1], function), _REACH)
        if origin is Origin.STANDARD:
            module = function.__globals__.get("__name__")
            return module in _FOLLOWED or (
                module in _COMPUTING and nests.holds((*arguments, keywords), 1)
            )
        return self._is_users(function)

    @staticmethod
    def _is_users(function: FunctionType) -> bool:
        """A generated pack lies among the user's files, but is ours."""
        is_users = origin_of(function.__code__.co_filename) is Origin.USER
        return is_users and function.__globals__.get("__package__") not in packs

    def copy_of(self, function: FunctionType) -> FunctionType | None:
        """The rewritten function, with the original's globals and cells."""
        original = function.__code__
        code = self.copies.get(id(original))
        if code is None:
            try:
                code = self._rewritten(original, function.__globals__)
            except RecursionError:
                # A formula that a program wrote may have thousands of terms. Python compiles such
                # text, but `compile` takes no tree that is deeper than this limit.
                with (
                    _raising_limit,
                    ensured(sys.setrecursionlimit, limit := sys.getrecursionlimit()),
                ):
                    sys.setrecursionlimit(limit + _DEEPEST_FORMULA)
                    code = self._rewritten(original, function.__globals__)
        if isinstance(code, bool):
            return function if code else None
        closure = function.__closure__
        if closure and code.co_freevars != original.co_freevars:
            cells = dict(zip(original.co_freevars, closure, strict=True))
            closure = tuple(cells[name] for name in code.co_freevars)
        copy = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _rewritten(self, original: CodeType, namespace: dict[str, Any]) -> CodeType | bool:
        source = source_of(original, namespace)
        if source is None:
            return self.copies.keep(original, False)
        code = rewritten_code(source, original, self.passes, self)
        for inner in (code, *nested_codes(code)):
            self.copies.keep(inner, True)
        return self.copies.keep(original, code)

    def looked_up(self, function: Callee, arguments: Arguments, keywords: Keywords) -> Thunk:
        """The call, by what the registry says of it."""
        registry.load_libraries()
        entry = ENTRIES.get(registry.key_of(function))
        # A method's object can be large, and its arguments are the likelier to hold an array.
        given = (*arguments[1:], keywords, *arguments[:1], getattr(function, "__self__", None))
        if entry is None or not (entry.always or nests.holds(given, _REACH)):
            return self.unregistered(function, arguments, keywords)

        def attempt(*plain: object, **named: object) -> Any:
            if type(function) is np.ufunc and any(map(has_axes, arguments)):  # It keeps labels.
                operands = nests.all_seen(arguments)
                result = aligned(partial(entry.implementation, **named), operands)
            else:
                result = entry.implementation(*bare(plain), **bare(named))
            if result is NotImplemented:
                return self.unregistered(function, arguments, keywords)()
            return result

        return self.known(function, attempt, *prepared(arguments, keywords))

    def unregistered(self, function: Callee, arguments: Arguments, keywords: Keywords) -> Thunk:
        kind = type(function)
        if type(function) is MethodType:
            if (reason := registry.REASONS.get(registry.key_of(function))) is not None:
                return self._refused(function, arguments, keywords, reason)
            return self.call(function.__func__, function.__self__, *arguments, **keywords)
        module = module_of(function)
        family = FAMILIES.get(f"{kind.__module__}.{kind.__name__}")
        family = family or registry.by_module(FAMILIES, module)
        if family and (thunk := family(self, function, arguments, keywords)):
            return thunk
        if (reason := registry.reason_against(function)) is not None:
            return self._refused(function, arguments, keywords, reason)
        if type(function) is FunctionType:
            if self.rewrites(function, arguments, keywords):
                return self.python(function, arguments, keywords)
            if origin_of(function.__code__.co_filename) is Origin.STANDARD:
                return self.generic(function, arguments, keywords)
            return self.opaque(function, *nests.all_seen((arguments, keywords)))
        if type(function) is MethodWrapperType and function.__name__ == "__call__":
            if isinstance(function.__self__, type):  # A metaclass has called `super().__call__`.
                return partial(self.constructed, function.__self__, arguments, keywords)
        if type(method := special(kind, "__call__")) is FunctionType:
            return self.call(method, function, *arguments, **keywords)
        if isinstance(function, type):
            if FunctionType in (type(function.__new__), type(special(function, "__init__"))):
                return partial(self.constructed, function, arguments, keywords)
        package = module.partition(".")[0]
        # The classes of f2py, and of old extensions, name no module and so pass for built in.
        is_foreign = "ctypes" in package or kind.__name__ == "fortran"
        if package in sys.stdlib_module_names and not is_foreign:
            return self.generic(function, arguments, keywords)
        if not callable(function) or _is_python_class(function):
            return self.generic(function, arguments, keywords)
        if not nests.holds((*arguments, keywords)):
            return self.opaque(function, arguments, keywords)
        return foreign.with_plain_arrays(self.opaque, function, arguments, keywords, None)

    def generic(self, function: Callee, arguments: Arguments, keywords: Keywords) -> Thunk:
        """Code that can use an array only through its methods, which give no derivative away."""
        if STAND_INS:
            arguments = tuple(map(seen, arguments))
            keywords = {name: seen(value) for name, value in keywords.items()}
        return self.opaque(function, arguments, keywords)

    def _refused(
        self, function: Callee, arguments: Arguments, keywords: Keywords, why: str
    ) -> Thunk:
        given = foreign.watching_callbacks(function, (arguments, keywords), why, self.callback)
        return foreign.with_plain_arrays(self.opaque, function, given[0], given[1], why)

    def constructed(self, cls: Any, arguments: Arguments, keywords: Keywords) -> Any:
        if cls.__new__ is object.__new__:
            instance = self.opaque(object.__new__, (cls,), {})()
        else:
            instance = self.call(cls.__new__, cls, *arguments, **keywords)()
        if isinstance(instance, cls):
            initialize = type(instance).__init__
            if initialize is object.__init__:
                return instance
            if dataclasses.is_dataclass(cls) and hasattr(cls, "__post_init__"):
                if type(initialize) is FunctionType and self.copy_of(initialize) is None:
                    self.opaque(initialize, (_Draft(self, instance), *arguments), keywords)()
                    return instance
            if (result := self.call(initialize, instance, *arguments, **keywords)()) is not None:
                raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
            if nests.is_record(instance):
                lifetime.note_attribute(instance, lifetime.ALL)
        return instance


class _Draft:
    """`self` for a dataclass's `__init__`, which has no source, so that `__post_init__` is seen."""

    __slots__ = ("__calls", "__dict__", "__instance")

    def __init__(self, calls: Calls, instance: object) -> None:
        self.__calls, self.__instance = calls, instance

    def __post_init__(self, *values: object) -> None:
        instance: Any = self.__instance
        for name, value in vars(self).items():
            object.__setattr__(instance, name, value)
        lifetime.note_attribute(instance, lifetime.ALL)
        self.__calls.call(instance.__post_init__, *values)()


@functools.lru_cache(maxsize=256)
def _is_written_in_python(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None) or "<none>"
    return origin_of(path) in (Origin.USER, Origin.OURS) and path.endswith((".py", ">"))


def _is_python_class(function: Callee) -> bool:
    """Such as the user's subclass of `dict`, whose constructor and methods are Python's own."""
    owner = function.__self__ if type(function) is BuiltinFunctionType else function
    owner = owner if isinstance(owner, type) else type(owner)
    if issubclass(owner, np.ndarray) or owner.__module__ == "builtins":
        return False
    return issubclass(owner, list | tuple | dict | set | BaseException) or (
        owner is function and _is_written_in_python(owner.__module__)
    )


def prepared(arguments: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
    """Arguments as an implementation takes them: shadows for their arrays, and no pandas."""

    def ready(value: object) -> Any:
        if type(value) in ATOMS:
            return value
        lifetime.refuse_outdated(value)
        return without_labels(nests.all_seen(list(value) if type(value) is deque else value))

    return tuple(map(ready, arguments)), {name: ready(value) for name, value in keywords.items()}
