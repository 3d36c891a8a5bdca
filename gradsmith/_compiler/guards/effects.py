"""What a trace would do to the world: it is put off until the graph has run, or it is refused."""

from __future__ import annotations

import functools
import io
import logging
import operator
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradsmith._compiler.guards.guards import is_constant
from gradsmith._compiler.guards.purity import is_trusted
from gradsmith._compiler.guards.sealing import Sealed
from gradsmith._compiler.guards.twins import Effect, Twins
from gradsmith._compiler.ir import origins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith.numpy._values import holds
from runtime.graph.recording import switched
from runtime.scopes import scope

_LEVELS = frozenset("debug info warning error critical exception log".split())


class Tally(Sealed):
    """The twin of a number that is only counted in, or of a list that is only appended to."""

    def __init__(self, name: str, kind: type, note: Callable[[str, object], None]) -> None:
        Sealed.__init__(self, f"it changes `{name}`, which it also reads", lambda: kind)
        object.__setattr__(self, "_note", note)

    def __getattribute__(self, name: str) -> Any:
        if name == "append":
            return functools.partial(object.__getattribute__(self, "_note"), "append")
        return Sealed.__getattribute__(self, name)

    def __get__(self, instance: object, owner: type | None = None) -> Tally:
        return self

    def __iadd__(self, amount: object) -> Tally:
        object.__getattribute__(self, "_note")("add", amount)
        return self


def tally(load: Callable[[], Any], store: Callable[[Any], object], how: str, item: object) -> None:
    if how == "append":
        load().append(item)
    else:
        store(operator.iadd(load(), item))


class Effects:
    """The twins of the functions that have effects, which put their calls off."""

    def __init__(self, world: Twins) -> None:
        self.world = world
        self._filtering = 0  # How many `catch_warnings` blocks are open.

    def stand_in(self, value: Callable[..., Any]) -> Any:
        """The twin of a function that reports or only looks something up, and otherwise None."""
        kind, name = type(value), getattr(value, "__name__", None)
        home = getattr(value, "__module__", None)
        if value is print:
            return self._print
        if value is warnings.catch_warnings:
            return self._catch_warnings
        if value is warnings.simplefilter or value is warnings.filterwarnings:
            return functools.partial(self._filter, value)
        if value is warnings.warn or (home == "logging" and name in _LEVELS):
            return functools.partial(self.put_off, value)
        if home == "logging" and name == "getLogger":
            return self.query(value)
        if kind is not types.FunctionType and hasattr(kind, "cache_info"):
            return functools.partial(self._cached, value)
        return None

    def _cached(self, function: Any, /, *arguments: object, **keywords: object) -> Any:
        """As in eager mode, a cache is passed over for a value that it could not keep."""
        if holds([*arguments, *keywords.values()]):
            return self.world.fixed(function.__wrapped__)(*arguments, **keywords)
        return self.query(function)(*arguments, **keywords)

    def logger(self, logger: logging.Logger) -> types.SimpleNamespace:
        twins = {name: functools.partial(self.put_off, getattr(logger, name)) for name in _LEVELS}
        return types.SimpleNamespace(isEnabledFor=self.query(logger.isEnabledFor), **twins)

    def query(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A twin that calls `function` itself, as the guard then does on every call."""

        def ask(*arguments: object, **keywords: object) -> object:
            call = self._bound(function, arguments, keywords)
            with switched(interceptor=None, transforms=0):
                answer = call()
            guards, name = self.world.guards, getattr(function, "__name__", "")
            return self.world.twin(answer, guards.read(f"{guards.known(call)}()", name))

        return ask

    def put_off(
        self, function: Callable[..., Any], /, *arguments: object, **keywords: object
    ) -> None:
        """The call comes from a frame that bears the user's line, which logs and warnings show."""
        if self._filtering and function is warnings.warn:
            raise Untraceable("it warns inside catch_warnings")
        call, frame = self._bound(function, arguments, keywords), origins.user_frame()
        if frame is not None:
            code = (lambda call: call()).__code__.replace(
                co_filename=frame.f_code.co_filename,
                co_name=frame.f_code.co_name,
                co_firstlineno=frame.f_lineno,
            )
            caller = types.FunctionType(code, self.world.real_globals(frame.f_globals))
            call = functools.partial(caller, call)
        self.world.pending.append(call)

    def _bound(
        self,
        function: Callable[..., object],
        arguments: Sequence[object],
        keywords: dict[str, object],
    ) -> Effect:
        def original(value: object) -> object:
            if is_constant(value) or (type(value) is type and is_trusted(value.__module__)):
                return value
            if (found := self.world.original(value)) is None:
                name = getattr(function, "__name__", "a function")
                raise Untraceable(f"it gives {name} a value that can change between calls")
            return found

        named = {name: original(value) for name, value in keywords.items()}
        return functools.partial(function, *map(original, arguments), **named)

    def _print(
        self, *items: object, file: object = None, flush: bool = False, **style: Any
    ) -> None:
        text = io.StringIO()
        print(*items, file=text, **style)
        self.put_off(print, text.getvalue(), end="", file=file, flush=flush)

    def _filter(
        self, function: Callable[..., None], *arguments: object, **keywords: object
    ) -> None:
        if self._filtering:
            self._bound(function, arguments, keywords)()
        else:
            self.put_off(function, *arguments, **keywords)

    @scope
    def _catch_warnings(self, **options: Any) -> Iterator[None]:
        if options.get("record"):
            raise Untraceable("it records warnings")
        self._filtering += 1
        with warnings.catch_warnings(**options):
            yield
        self._filtering -= 1
