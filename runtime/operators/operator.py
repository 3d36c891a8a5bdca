"""What the runtime knows of one table entry."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

from runtime.errors import BadType, describe, explained
from runtime.graph.nodes import Node, Values
from runtime.operators import saving
from runtime.operators.arguments import converter, is_exactly


class Operator:
    """One overload. Its generated `function` handles the common case, and `dispatch` any other."""

    # Set by `runtime.dispatch`.
    general_call: ClassVar[Callable[[Operator, Sequence[Any]], Any]]
    pack_call: ClassVar[Callable[[Operator, Sequence[Any]], Any]]
    # Set by `runtime.pack`.
    into: ClassVar[Callable[..., Any]]
    short_path: ClassVar[Callable[[Operator], Callable[..., Any]]]
    foreign: Any = None  # For a formula's opaque call: the function, its arguments and keywords.

    def __init__(
        self,
        schema: str,
        function: Any,
        arguments: Mapping[str, str] | None = None,
        *,
        outputs: Sequence[str] = ("result",),
        returns: type | None = None,
        forward: Any = None,
        composite: Any = None,
        backward: type[Node] | None = None,
        kind: Sequence[str] = (),
        promote: tuple[str, Sequence[str]] | str | None = None,
        factors: Sequence[str] = (),
        locally_constant: Sequence[str] = (),
        layout: Sequence[str] = (),
        complex: bool = False,
        sharding: str | None = None,
        axes: str | None = None,
        where: Callable[..., dict[str, Any]] | None = None,
        dtype: Sequence[str] = (),
        combine: str | None = None,
        term: Callable[..., Any] | None = None,
        added: Sequence[str] = (),
        fresh: bool = False,
        switch: str | None = None,
    ) -> None:
        self.schema = schema
        self.name = schema.partition("(")[0].partition(".")[0]
        self.function = function
        arguments = _argument_types(schema) if arguments is None else arguments
        self.names = tuple(arguments)
        self.types = tuple(arguments.values())
        self.is_random = any(kind.startswith("Generator") for kind in self.types)
        self.outputs = tuple(outputs)
        self.returns = returns  # `list`, `tuple` or a named tuple, where there are several.
        self.forward = forward  # Takes every argument by position, with arrays for tensors.
        self.composite = composite  # The same, with tensors.
        self.backward = backward
        self.kind = frozenset(kind)
        tensors = tuple(self.names[at] for at in self.tensor_positions)
        promote = (promote, tensors) if isinstance(promote, str) else promote
        self.promote = promote  # "common", "float", "real", "same" or a dtype, and its operands.
        self.promotion = promote and promote[0]
        # The result is linear in each of these inputs, and in each item of a list, separately.
        self.factors = tuple(factors)
        if not layout and forward is not None and "view" not in kind:
            layout = ("operands" if "pointwise" in kind else "rows",) * len(self.outputs)
        self.layout = tuple(layout)  # For each output, one of `strides.RULES`.
        self.complex = complex
        self.sharding = sharding
        # `runtime.facts` reads these. `where` and `term` take every argument by position.
        self.axes, self.where, self.dtype, self.fresh = axes, where, tuple(dtype), fresh
        self.combine, self.term, self.added = combine, term, tuple(added)
        self.switch = switch  # How the result jumps or bends: "step", "wrap", "cut" or "kink".
        self.locally_constant = tuple(locally_constant)
        self._savers: dict[frozenset[str], saving.Picker] = {}
        self.is_users = function is not None and not function.__module__.startswith("generated.")
        # The key of a rule that is written by hand for one built-in entry, such as "add.Tensor".
        self.built_in = "" if self.is_users or function is None else schema.partition("(")[0]
        if backward is not None:
            backward.operator, backward.inputs = self, backward.inputs or tensors
            backward.cone = self if "cone" in self.kind else None
            backward.view = self if "view" in self.kind and not self.is_users else None
            backward.pointwise, backward.complex = "pointwise" in self.kind, complex
        if backward is not None and self.is_users and returns is not list:
            backward.byproducts = {
                name: _NO_HIGHER_DERIVATIVE.format(entry=self.name, output=name)
                for name in self.outputs
                if name not in (*backward.outputs, *locally_constant)
            }

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        """`dispatch` behind a short path, for a generated function that has none of its own."""
        return Operator.short_path(self)

    @functools.cached_property
    def converters(self) -> tuple[Callable[[Any], Any], ...]:
        return tuple(converter(kind) for kind in self.types)

    @functools.cached_property
    def tensor_positions(self) -> tuple[int, ...]:
        return tuple(at for at, kind in enumerate(self.types) if kind.startswith("Tensor"))

    @functools.cached_property
    def operands(self) -> tuple[tuple[int, bool], ...]:
        """Where each Tensor argument stands, and whether it has a say in the common dtype."""
        sharing = self.promote[1] if self.promote else self.names
        return tuple((at, self.names[at] in sharing) for at in self.tensor_positions)

    @functools.cached_property
    def promoted_scalars(self) -> tuple[int, ...]:
        positions = map(self.names.index, self.promote[1] if self.promote else ())
        return tuple(at for at in positions if self.types[at] in ("Scalar", "Scalar?"))

    @functools.cached_property
    def input_positions(self) -> tuple[int, ...]:
        """Where the differentiable inputs stand."""
        return tuple(map(self.names.index, self.backward.inputs)) if self.backward else ()

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def source(self) -> tuple[tuple[str, ...], str, tuple[str, ...]] | None:
        """`forward` as text: its parameters, its body, and the import statements that it needs."""
        if self.function is None:
            return None
        package = self.function.__module__.rpartition(".")[0]
        sources = importlib.import_module(f"{package}._sources").SOURCES
        if (found := sources.get(self.schema.partition("(")[0])) is None:
            return None
        parameters, body, imports = found
        return (
            parameters,
            body,
            tuple(line.replace("from . ", f"from {package} ") for line in imports),
        )

    def bind(self, *arguments: object, **keywords: object) -> list[Any]:
        """Every argument in schema order, with defaults filled in."""
        bound = self.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        values: list[Any] = []
        for name, value in bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                values[-1] = (values[-1], *value) if value else values[-1]
            elif kind is not inspect.Parameter.VAR_KEYWORD:
                values.append(value)
        return values[: len(self.names)]

    @functools.cached_property
    def _keywords(self) -> tuple[str, ...]:
        parameters = self.signature.parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        return tuple(p.name for p in named[: len(self.names)] if p.kind is p.KEYWORD_ONLY)

    def call(self, arguments: Sequence[Any]) -> Any:
        """Call the generated function, with every argument by position."""
        if self.function is None:  # It stands for foreign code, and has no short path.
            return Operator.general_call(self, arguments)
        keywords = self._keywords
        if not keywords:
            return self.function(*arguments)
        split = len(arguments) - len(keywords)
        return self.function(
            *arguments[:split], **dict(zip(keywords, arguments[split:], strict=True))
        )

    def excuse(self, error: Exception, *arguments: object) -> None:
        """Raise what went wrong in the short path, unless that only found its arguments not plain.

        It learns so from an AttributeError or a TypeError, before any of the table's code has run.
        """
        trace: Any = error.__traceback__
        if type(error) is AttributeError or type(error) is TypeError:
            inner = trace.tb_next
            if inner is None or inner.tb_frame.f_globals is not trace.tb_frame.f_globals:
                return
        raise self.failure(error, *arguments) from None

    def dispatch(
        self, *arguments: object, out: object = None, spelling: dict[str, Any] | None = None
    ) -> Any:
        """Call the operator on anything at all, with every argument by position."""
        if out is not None:
            split = len(arguments) - len(self._keywords)
            keywords = dict(zip(self._keywords, arguments[split:], strict=True)) | (spelling or {})
            return Operator.into(self.function, out, *arguments[:split], **keywords)
        if spelling:
            return self.respelled(spelling, *arguments)
        try:
            if self.is_users:
                return Operator.pack_call(self, arguments)
            return Operator.general_call(self, arguments)
        except Exception as error:
            raise self.failure(error, *arguments) from None

    def packed(self, outputs: Sequence[Any]) -> Any:
        if self.returns is None:
            return outputs[0]
        return tuple(outputs) if self.returns in (list, tuple) else self.returns(*outputs)

    def unpacked(self, result: Any) -> list[Any]:
        return [result] if self.returns is None else list(result)

    def differentiable_outputs(self, count: int) -> Sequence[int]:
        """Their positions, among `count` outputs."""
        assert self.backward is not None
        if self.returns is list:
            return range(count)
        return [self.outputs.index(name) for name in self.backward.outputs]

    def saver(self, wanted: Collection[str]) -> saving.Picker:
        """Picks a node's `saved`, given the inputs whose gradients are wanted."""
        assert self.backward is not None
        if (key := frozenset(wanted)) not in self._savers:
            self._savers[key] = saving.saver(self.backward, (*self.names, *self.outputs), key)
        return self._savers[key]

    @functools.cached_property
    def noter(self) -> saving.Picker:
        """Picks a node's `options`."""
        assert self.backward is not None
        return saving.noter(self.backward, (*self.names, *self.outputs))

    def what_is_saved(
        self, arguments: Sequence[Any], results: Sequence[Any], wanted: Collection[str]
    ) -> tuple[Values, Values]:
        """A node's `saved` and `options`."""
        values = (*arguments, *([list(results)] if self.returns is list else results), None)
        return self.saver(wanted)(values), self.noter(values)

    def failure(self, error: Exception, *arguments: object) -> Exception:
        return explained(error, self.name.lstrip("_"), zip(self.names, arguments, strict=True))

    def respelled(self, keywords: dict[str, Any], *arguments: object) -> Any:
        """The call with NumPy's `axis` and `keepdims`, which PyTorch accepts too."""
        values = list(arguments)
        for key, value in keywords.items():
            if _SPELLINGS.get(key) not in self.names:
                raise BadType(f"{self.name}: unexpected keyword argument {key!r}")
            values[self.names.index(_SPELLINGS[key])] = value
        return self.call(values)

    def __repr__(self) -> str:
        return f"<operator {self.schema}>"


_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_STRING = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_ARGUMENT = re.compile(r"(?:^|, )([A-Za-z]+[?\[\]]*) (\w+)")
_NO_HIGHER_DERIVATIVE = (
    "{entry} has no higher derivative: a formula reads its output `{output}`, which is not "
    "differentiable. Make that output differentiable, or compute it in the formula. If it stays "
    "the same when the inputs move a little, write `locally_constant: [{output}]`."
)


def _argument_types(schema: str) -> dict[str, str]:
    """The type of each argument, by name, from a schema as the generator prints it."""
    listed = _STRING.sub("", schema).partition("(")[2].partition(") -> ")[0]
    return {name: kind for kind, name in _ARGUMENT.findall(listed)}


class Overloads:
    """Gives the function that a call means, and remembers the choice by argument types."""

    def __init__(self, *operators: Operator) -> None:
        self.operators = operators
        self.choices: dict[Any, Operator] = {}

    def __call__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        values = (*arguments, *keywords.values())
        key = (
            *[type(v) if type(v) not in (list, tuple) or not v else (type(v[0]),) for v in values],
            *keywords,
        )
        operator = self.choices.get(key)
        if operator is None:
            operator = self.choices[key] = self.choose(arguments, keywords)
        return operator.function

    def choose(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Operator:
        """The overload that needs the fewest conversions, and the first of those."""
        keywords = {_SPELLINGS.get(key, key): value for key, value in keywords.items()}
        candidates = []
        for operator in self.operators:
            if all(key in operator.signature.parameters for key in keywords):
                with contextlib.suppress(TypeError):
                    values = operator.bind(*arguments, **keywords)
                    typed = zip(operator.types, operator.converters, values, strict=True)
                    inexact = [
                        (convert, v) for kind, convert, v in typed if not is_exactly(kind, v)
                    ]
                    candidates.append((inexact, operator))
        # A conversion may read a tensor's value, so none is tried unless it is needed.
        for inexact, operator in sorted(candidates, key=lambda candidate: len(candidate[0])):
            with contextlib.suppress(TypeError, RuntimeError):
                for convert, value in inexact:
                    convert(value)
                return operator
        given = [*map(describe, arguments), *(f"{k}={describe(v)}" for k, v in keywords.items())]
        known = "".join(f"\n  {operator.schema}" for operator in self.operators)
        name = self.operators[0].name
        raise BadType(f"{name}: no signature fits ({', '.join(given)}). There are:{known}")


def by_name(module: Mapping[str, object], /, **aliases: str) -> dict[str, list[Operator]]:
    """The overloads of each name among a generated module's globals, in the table's order."""
    found: dict[str, list[Operator]] = {}
    for value in module.values():
        if isinstance(value, Operator):
            found.setdefault(value.name, []).append(value)
    return found | {alias: found[name] for alias, name in aliases.items()}


def renaming(**names: str) -> Callable[[Any], Any]:
    """Lets callers use an argument's own name, where generated code had to give it another."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **{spelled.get(k, k): v for k, v in keywords.items()})

        spelled = {public: inner for inner, public in names.items()}
        return call

    return decorate
