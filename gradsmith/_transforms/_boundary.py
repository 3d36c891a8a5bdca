"""What crosses into and out of one transform, which itself deals only in tensors."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gradsmith._tensors import is_wrapped
from gradsmith._transforms import _records, _trees
from gradsmith.numpy._conversions import NUMBER
from runtime.dispatch import boxes, layouts
from runtime.dispatch.boxes import has_tangent
from runtime.dispatch.saved import Savers
from runtime.errors import BadType, BadValue, describe
from runtime.graph.nodes import AccumulateGrad, Edges, Node, Values
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.operators import meaning
from runtime.operators.arguments import plain_array
from runtime.operators.registry import ops
from runtime.tensor import Array, Tensor, make, wrap

Argnums = int | Sequence[int]


def is_scalar(value: Any) -> int:
    """Whether NumPy code would find this immutable, and NUMBER if it is one of Python's own."""
    if type(value) is np.ndarray:
        return False
    if type(value) in (float, complex):
        return NUMBER
    if is_wrapped(value):
        return not value.ndim and value._scalar
    return not isinstance(value, np.ndarray | Tensor)


class Variable(Node):
    """Where the history of a transform's input begins, if that input has none."""

    __slots__ = ("open",)

    def __init__(self, tensor: Tensor) -> None:
        payload = tensor._payload
        self.start((), payload.shape, payload.dtype)
        self.open = True  # For as long as its transform is calling the function.
        tensor._edge = self

    @staticmethod
    def on_arrays(grad: Array, wanted: Edges, saved: Values, options: Values) -> tuple[()]:
        return ()


class Boundary:
    """One call of a transform."""

    def __init__(self, name: str, arguments: object) -> None:
        self.name = name
        self.numpy = not any([isinstance(leaf, Tensor) for leaf in _trees.leaves(arguments)])
        self.start = write_log.tick()
        self.attached = False  # Whether the results stay in a graph that someone else will use.
        self.deriving: list[Any] = []

    def tensor(self, value: Any, what: str) -> Tensor:
        """A tensor that is only read. It may share memory with `value`."""
        if isinstance(value, Tensor):
            return value
        if type(value) is not np.ndarray and is_wrapped(value):
            return value.__gradsmith_tensor__()
        if not isinstance(value, np.ndarray | np.generic | int | float | complex):
            raise BadType(
                f"{self.name}: {what} must be an array or a number, got {describe(value)}"
            )
        array = plain_array(value if isinstance(value, np.ndarray) else np.asarray(value))
        return wrap(array if array.ndim else array[()])

    def inputs(self, tree: object) -> list[Tensor]:
        """Copies of the values to differentiate by, so that the function may write to them."""
        tensors = [
            self.tensor(leaf, "an input to differentiate by") for leaf in _trees.leaves(tree)
        ]
        for tensor in tensors:
            if tensor.dtype.kind not in "fc":
                raise BadType(
                    f"{self.name}: cannot differentiate by {describe(tensor)}. Pass floating-point "
                    "values, such as 3.0 for 3, or leave this one out of argnums."
                )
        return [layouts.exact_copy(tensor) for tensor in tensors]

    def directions(
        self, like: object, tree: object, partners: Sequence[Tensor], what: str
    ) -> list[Tensor]:
        """Copies of tangents or cotangents, each with the shape and dtype of its partner."""
        found = []
        given = _trees.leaves_like(like, tree, f"{self.name}: {what}")
        for value, partner in zip(given, partners, strict=True):
            tensor = self.tensor(value, f"each of the {what}")
            if tensor.shape != partner.shape or (tensor.is_complex() and not partner.is_complex()):
                raise BadValue(
                    f"{self.name}: one of the {what} is {describe(tensor)}, but belongs to "
                    f"{describe(partner)}"
                )
            found.append(ops._cast(tensor, partner.dtype))
        return found

    def shown(self, like: object, tensors: Iterable[Tensor]) -> Any:
        """The nest that the function is given."""
        if self.numpy:
            tensors = map(for_numpy, tensors, map(is_scalar, _trees.leaves(like)))
        shown = _trees.rebuilt(like, tensors)
        self.deriving = _records.deriving(shown) if _trees.records(like) else []
        return shown

    def inside(self, **modes: object) -> switched:
        """NumPy code may overwrite what it has used, so whoever saved that takes a copy first."""
        savers = mode.savers or (Savers() if self.numpy else None)
        return switched(transforms=mode.transforms + 1, numpy=self.numpy, savers=savers, **modes)

    def call(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, object] | None = None,
        draws: bool = False,
    ) -> Any:
        """The user's function. It is rewritten where it has NumPy's meaning, or is traced, or where
        `vmap` must see what it `draws` from generators that are not ours.
        """
        if not (self.numpy or draws or mode.interceptor or boxes.is_mapped()):
            if self.deriving:
                function = _records.after_deriving(self.deriving, function, lambda f: f)
            return function(*arguments, **(keywords or {}))
        from gradsmith import frontend

        if self.deriving:
            function = _records.after_deriving(self.deriving, function, frontend.rewritten)
        return frontend.run(function, arguments, keywords)

    def split(self, result: Any, has_aux: bool) -> tuple[Any, list[Tensor], Any]:
        """The function's output, the tensors in that, and its auxiliary data."""
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise BadType(
                f"{self.name}: with has_aux=True the function must return (output, aux), got "
                f"{describe(result)}"
            )
        output, aux = result if has_aux else (result, None)
        if not (leaves := _trees.leaves(output)):
            raise BadType(f"{self.name}: the function returned {output!r}, which has no derivative")
        return output, [self.tensor(v, "an output") for v in leaves], aux

    def look_outside(self, tensors: Sequence[Any]) -> None:
        """Stay attached if these depend on anything that someone else may differentiate by."""
        if self.attached or not mode.enabled:
            return
        if mode.levels:  # A tangent has a history of its own, which no edge here leads to.
            self.attached = True
        if self.attached or not tensors:
            return
        found = [self.tensor(v, "aux") for v in tensors if isinstance(v, Tensor) or is_wrapped(v)]
        edges = [tensor._edge for tensor in found if tensor._edge]
        seen = {None, *edges}
        # Older history need not be walked, unless the type of the results hangs on the answer.
        exact = self.numpy and not mode.transforms
        while edges and not self.attached:
            node = edges.pop()
            older = node.seq < self.start
            if type(node) is AccumulateGrad:
                self.attached = older or node.variable is not None
            elif type(node) is Variable:
                self.attached = node.open
            else:
                self.attached = older and not exact
            for edge in node.edges:
                if edge not in seen:
                    seen.add(edge)
                    edges.append(edge)

    def returned(self, tensor: Tensor, scalar: int = True, fresh: bool = False) -> Any:
        """One result, in the form that the caller's arguments had."""
        if self.numpy and not (self.attached or mode.transforms or has_tangent(tensor)):
            values = tensor._array if tensor._box is None else tensor._box.concrete(self.name)
            array = np.asarray(values) if fresh else np.array(values)
            return array[()] if scalar and not array.ndim else array
        if not self.attached and tensor._edge is not None:
            tensor = make(tensor._payload) if fresh else ops.clone(make(tensor._payload))
        return for_numpy(tensor, scalar) if self.numpy and mode.transforms else tensor

    def returned_like(self, like: object, tensors: Iterable[Tensor], fresh: bool = False) -> Any:
        pairs = zip(tensors, _trees.leaves(like), strict=True)
        return _trees.rebuilt(like, [self.returned(t, is_scalar(v), fresh) for t, v in pairs])

    def returned_aux(self, aux: object, change: Callable[[Tensor], Tensor] = lambda t: t) -> Any:
        def handed_back(value: Any) -> Any:
            if isinstance(value, Tensor):
                value = change(value)
                return value if self.attached or value._edge is None else make(value._payload)
            if is_wrapped(value):
                return self.returned(change(value.__gradsmith_tensor__()), is_scalar(value))
            return value

        return _trees.rebuilt(aux, map(handed_back, _trees.leaves(aux)))


def for_numpy(tensor: Tensor, scalar: int) -> Any:
    if meaning.for_numpy is None:
        importlib.import_module("gradsmith.numpy")
    return meaning.for_numpy(tensor, scalar)


class Selection:
    """One call of a derivative: the user's function, of the arguments that `argnums` picks."""

    def __init__(
        self,
        name: str,
        func: Callable[..., Any],
        argnums: Argnums,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
    ) -> None:
        self.name, self.func, self.arguments, self.keywords = name, func, arguments, keywords
        self.boundary = Boundary(name, (arguments, keywords) if keywords else arguments)
        self.several = isinstance(argnums, tuple | list | range)
        numbers: Any = argnums if self.several else [argnums]
        if not numbers or set(map(type, numbers)) != {int}:
            raise BadType(f"{name}: argnums must be an int or a tuple of ints, got {argnums!r}")
        count = len(arguments)
        if min(numbers) < -count or max(numbers) >= count:
            raise BadValue(
                f"{name}: argnums is {argnums}, but there are {count} positional arguments"
            )
        self.positions = [number % count for number in numbers]
        if len(set(self.positions)) < len(numbers):
            raise BadValue(f"{name}: argnums {argnums} names an argument twice")
        chosen = tuple(map(arguments.__getitem__, self.positions))
        self.chosen = chosen if self.several else chosen[0]

    def __call__(self, chosen: Any) -> Any:
        """The function's result, with `chosen` in place of the picked arguments."""
        arguments = list(self.arguments)
        for at, value in zip(self.positions, chosen if self.several else [chosen], strict=True):
            arguments[at] = value
        return self.boundary.call(self.func, arguments, self.keywords)
