"""The twins of functions and modules: the same code, on private globals, cells and builtins."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from gradsmith._compiler.guards import purity
from gradsmith._compiler.guards.effects import Effects
from gradsmith._compiler.guards.guards import MISSING, is_constant
from gradsmith._compiler.guards.namespaces import CellNamespace, Namespace
from gradsmith._compiler.guards.twins import Twins
from gradsmith._compiler.guards.usage import usage_of
from gradsmith._compiler.ir import Origin
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith.frontend.dispatcher import Dispatcher
from runtime.graph.recording import mode, switched

_ABOUT_MODULES = ("__name__", "__doc__", "__file__", "__package__", "__path__", "__spec__")
_ABOUT_FUNCTIONS = ("__name__", "__qualname__", "__module__", "__doc__", "__annotations__")


class Watching(Dispatcher):
    """The front end's dispatcher, for a trace."""

    def call(self, function: Any, /, *arguments: object, **keywords: object) -> Any:
        purity.check_options(function, arguments, keywords)
        if type(function) in (types.MethodType, types.BuiltinMethodType):
            if not issubclass(type(function.__self__), types.ModuleType | types.NoneType):
                purity.check_method(function, arguments, keywords)
        elif type(function) is types.FunctionType and hasattr(mode.interceptor, "world"):
            function = mode.interceptor.world.known_twin(function)  # An Enum's method, say.
        return super().call(function, *arguments, **keywords)

    def tries(self) -> contextlib.AbstractContextManager[object]:
        super().tries()
        return _handling()

    def manager(self, value: object) -> object:
        if isinstance(value, contextlib.suppress):
            return _suppressing(value)
        return super().manager(value)

    def caught(self) -> None:
        super().caught()
        if isinstance(error := sys.exception(), ValueError) and "read-only" in str(error):
            raise Untraceable("it writes to a captured ndarray")  # Only the twin is read-only.


def _handling() -> contextlib.AbstractContextManager[object]:
    return getattr(mode.interceptor, "handling", contextlib.nullcontext)()


@contextlib.contextmanager
def _suppressing(suppress: contextlib.suppress) -> Iterator[None]:
    with _handling(), suppress:
        yield


class _Library(types.ModuleType):
    """It equals its original, which the library's own functions may hand out."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, types.ModuleType) and other.__name__ == self.__name__

    def __hash__(self) -> int:
        return hash(sys.modules.get(self.__name__))

    def __setattr__(self, name: str, value: object) -> None:
        raise Untraceable(f"it changes `{self.__name__}.{name}`")


class Code:
    """The functions and modules of one world."""

    def __init__(self, world: Twins, effects: Effects, dispatcher: Watching) -> None:
        self.world, self.effects, self.dispatcher = world, effects, dispatcher
        self.changed: dict[str, Origin] = {}
        self.may_identify = self.identifies_unseen = False
        self._builtins = {"__import__": self._import, "__build_class__": builtins.__build_class__}
        self._modules: dict[int, tuple[types.ModuleType, Namespace]] = {}  # By their globals.
        self._cells: dict[int, CellNamespace] = {}

    def is_twin_cell(self, cell: types.CellType) -> bool:
        return any(cell is space.twin for space in self._cells.values())

    def guard_settings(self, formula: types.FunctionType) -> None:
        """A backward formula is traced too, and may read the modules that its pack imports."""
        names = formula.__code__.co_names
        for module in map(formula.__globals__.get, names):
            if isinstance(module, types.ModuleType) and not purity.is_trusted(module.__name__):
                for name in sorted(vars(module).keys() & names):
                    self._namespace(vars(module))[1].fetch(name)

    def function(self, function: types.FunctionType, name: str) -> Any:
        world, code = self.world, function.__code__
        if hasattr(function, "registry") and purity.home_of(function) == "functools":
            choose = self.effects.query(function.dispatch)  # type: ignore[attr-defined]
            kind = functools.partial(self.dispatcher.attribute, name="__class__")
            return lambda first, *rest, **named: choose(kind(first))(first, *rest, **named)
        cells = [
            self._cells.get(id(cell))
            or self._cells.setdefault(id(cell), CellNamespace(world, variable, cell))
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        is_trusted = purity.is_trusted(purity.home_of(function))
        space = None if is_trusted else self._namespace(function.__globals__)[1]
        scope = function.__globals__ if space is None else space.twin
        twin = types.FunctionType(code, scope, None, None, tuple(cell.twin for cell in cells))
        for about in _ABOUT_FUNCTIONS:
            setattr(twin, about, getattr(function, about))
        variables = frozenset(code.co_freevars)
        if space is not None:
            twin = self.dispatcher.copy_of(twin) or twin
            variables = self._noted(code)
        world.remember(function, twin)
        for cell in cells:
            if cell.name in variables:
                cell.fetch(cell.name)
        if space is not None:
            for variable in sorted(variables - {*code.co_freevars}):
                space.fetch(variable)
                self._builtin(variable)
        self._attributes(function, twin, name, is_trusted)
        return twin

    def _noted(self, code: types.CodeType) -> frozenset[str]:
        usage = usage_of(code, code.co_filename)
        unchecked = usage.read & (purity.IMPURE_METHODS | purity.DRAWING_METHODS)
        if unchecked and not usage.has_source:
            reason = f"it has no source, which would show what its `{min(unchecked)}` does"
            raise Untraceable(reason, Origin(code.co_filename, code.co_firstlineno))
        self.world.read |= usage.read
        self.may_identify |= usage.may_identify
        self.identifies_unseen |= usage.identifies_unseen
        self.world.tally_names |= usage.tallied
        self.changed = usage.changed | self.changed
        return usage.variables

    def _attributes(
        self, function: types.FunctionType, twin: types.FunctionType, name: str, is_trusted: bool
    ) -> None:
        world, guards = self.world, self.world.guards
        known = guards.known(function)
        if not is_trusted:  # Reloading a module in a notebook replaces it.
            guards.fail_if(f"{known}.__code__ is not {guards.known(function.__code__)}")
        for about in ("__defaults__", "__kwdefaults__"):
            if value := getattr(function, about):
                place = guards.read(f"{known}.{about}", name)
                setattr(twin, about, world.twin(value, place))
        vars(twin).clear()
        Namespace(world, vars(function), vars(twin), guards.known(vars(function))).fetch_all()

    def _builtin(self, name: str) -> None:
        value = vars(builtins).get(name, MISSING)
        if value is not MISSING and name not in self._builtins:
            if purity.home_of(value) != "builtins" or not callable(value):  # A user put it there.
                place = self.world.guards.read(f"{self.world.guards.known(builtins)}.{name}", name)
                self.world.guards.pin(place, value)
            self._builtins[name] = self._id if value is id else self.world.fixed(value, name)

    def _id(self, value: object) -> int:
        original = self.world.original(value)
        return id(value if original is None else original)

    def _import(self, *arguments: Any, **keywords: Any) -> Any:
        with switched(interceptor=None, transforms=0):
            module = __import__(*arguments, **keywords)
        return self.world.fixed(module)

    def module(self, module: types.ModuleType) -> types.ModuleType:
        if not purity.is_trusted(module.__name__):
            return self._namespace(vars(module))[0]

        def offered(name: str) -> object:
            """A trusted library's functions are taken not to change."""
            with switched(interceptor=None, transforms=0):  # It may load something.
                value = getattr(module, name)
            if isinstance(value, types.ModuleType):
                value = self.world.fixed(value, name)
            elif callable(value):
                value = self.world.once(value, functools.partial(self.published, value, name))
            elif is_constant(value):
                guards = self.world.guards
                guards.pin(guards.read(f"{guards.known(module)}.{name}", name), value)
            vars(twin)[name] = value
            return value

        twin = _Library(module.__name__)
        vars(twin).update(__getattr__=offered, __dir__=module.__dir__)
        return twin

    def published(self, value: Callable[..., Any], name: str) -> Any:
        """A trusted library's callable is its own twin, if it is pure."""
        if purity.is_impure(value):
            return self.world.sealed(value, name)
        if not purity.takes_seed(value):
            return value

        def seeded(*arguments: object, **keywords: object) -> Any:
            purity.check_seed(value, arguments, keywords)
            return value(*arguments, **keywords)

        return seeded

    def _namespace(self, entries: dict[str, Any]) -> tuple[types.ModuleType, Namespace]:
        if id(entries) not in self._modules:

            def attribute(module: types.ModuleType, name: str) -> object:
                space.fetch_all() if name == "__dict__" else space.fetch(name)
                if name not in private:
                    space.fetch("__getattr__")
                return types.ModuleType.__getattribute__(module, name)

            twin = type("module", (types.ModuleType,), {"__getattribute__": attribute})("")
            private = types.ModuleType.__getattribute__(twin, "__dict__")
            private.update({name: entries[name] for name in _ABOUT_MODULES if name in entries})
            private["__builtins__"] = self._builtins
            space = Namespace(self.world, entries, private, self.world.guards.known(entries))
            self._modules[id(entries)] = twin, space
            self.world.globals[id(private)] = entries
        return self._modules[id(entries)]
