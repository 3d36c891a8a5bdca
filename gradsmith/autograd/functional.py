"""Products with Jacobians and Hessians, and those matrices whole, for functions of tensors.

`inputs`, outputs and `v` are each a tensor or a tuple of them. With `create_graph` the results can
be differentiated. With `strict`, a result that is zero because nothing connects an input to an
output is an error. `gradsmith.func` has the same for nests and for ndarrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runtime.autograd import forward_mode
from runtime.autograd.backward import Tensors, grad
from runtime.autograd.batching import jacobians
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]


def vjp(
    func: _Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    products = call.pull(call.outputs, _vectors("vjp", v, call.outputs), create_graph)
    return call.like_output(call.outputs), call.like_inputs(products)


def jvp(
    func: _Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`."""
    primals = _tensors("jvp", "inputs", inputs)
    vectors = _vectors("jvp", v, primals)
    with switched(enabled=create_graph), forward_mode.dual_level() as level:
        pairs = zip(primals, vectors, strict=True)
        result = func(*(level.dual(ops.clone(x), ops._cast(t, x.dtype)) for x, t in pairs))
        values, slopes = [], []
        for at, output in enumerate(_tensors("jvp", "outputs", result)):
            slope = level.tangent(output)
            if slope is None and strict:
                raise RuntimeError(
                    f"jvp: output {at} is independent of the inputs, and strict=True"
                )
            values.append(ops.clone(level.primal(output)))
            slopes.append(ops.zeros_like(values[-1]) if slope is None else ops.clone(slope))
    return _like(result, values), _like(result, slopes)


def jacobian(
    func: _Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """`result[i][j]` has the axes of output `i` and then those of input `j`.

    Rows or columns always go in batches, so `vectorize` changes nothing.
    """
    if strategy == "forward-mode":
        return _by_columns(func, inputs, create_graph, strict)
    if strategy != "reverse-mode":
        raise BadValue(
            f"jacobian: strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}"
        )
    call = _Call("jacobian", func, inputs, create_graph, strict)
    _check_real(call.outputs)

    def pull(seeds: jacobians.Seeds) -> list[Tensor]:
        live = [(y, seed) for y, seed in zip(call.outputs, seeds, strict=True) if seed is not None]
        return call.pull([y for y, _ in live], [seed for _, seed in live], create_graph)

    with switched(enabled=create_graph):
        blocks = jacobians.by_rows(pull, call.outputs, call.variables)
    return _like(call.result, list(map(call.like_inputs, blocks)))


def hessian(
    func: _Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """`result[i][j]` holds the second derivatives of the scalar `func` by inputs `i` and `j`."""

    def gradient(*values: Tensor) -> Any:
        call = _Call("hessian", func, values, True, strict)
        return _like(inputs, call.gradient())

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: _Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and `v` times its Hessian."""
    return _hessian_product("vhp", func, inputs, v, create_graph, strict)


def hvp(
    func: _Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and its Hessian times `v`. By symmetry that is `vhp`."""
    return _hessian_product("hvp", func, inputs, v, create_graph, strict)


def _hessian_product(
    name: str, func: _Function, inputs: Tensors, v: Tensors | None, create_graph: bool, strict: bool
) -> tuple[Any, Any]:
    call = _Call(name, func, inputs, create_graph, strict)
    products = call.pull(call.gradient(), _vectors(name, v, call.variables), create_graph)
    return call.like_output(call.outputs), call.like_inputs(products)


class _Call:
    """One recorded call, on copies of the inputs that have nodes of their own."""

    def __init__(
        self, name: str, func: _Function, inputs: Tensors, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.inputs, self.strict = name, inputs, strict
        # Forward mode outside this call differentiates its results, whatever was asked for.
        self.create_graph = create_graph or (bool(mode.levels) and mode.enabled)
        with switched(enabled=self.create_graph):
            self.variables = [ops.clone(x) for x in _tensors(name, "inputs", inputs)]
        with switched(enabled=True):
            self.result = func(*(ops.clone(x.requires_grad_()) for x in self.variables))
        self.outputs = _tensors(name, "outputs", self.result)

    def pull(
        self, outputs: Sequence[Tensor], vectors: Sequence[Tensor] | None, create_graph: bool
    ) -> list[Tensor]:
        found: Sequence[Any] = [None] * len(self.variables)
        constant = [at for at, output in enumerate(outputs) if output._edge is None]
        if constant and self.strict:
            raise RuntimeError(
                f"{self.name}: a result is independent of the inputs, and strict=True"
            )
        if len(constant) < len(outputs):
            found = grad(outputs, self.variables, vectors, True, create_graph, allow_unused=True)
        for at, product in enumerate(found):
            if product is None and self.strict:
                raise RuntimeError(
                    f"{self.name}: a result is independent of input {at}, and strict=True"
                )
        pairs = zip(found, self.variables, strict=True)
        return [ops.zeros_like(x) if product is None else product for product, x in pairs]

    def gradient(self) -> list[Tensor]:
        if not isinstance(self.result, Tensor) or self.result.numel() != 1:
            raise BadValue(
                f"{self.name}: the function must return one scalar, got {describe(self.result)}"
            )
        return self.pull(self.outputs, None, create_graph=True)

    def like_inputs(self, values: Sequence[Tensor]) -> Any:
        return _like(self.inputs, values)

    def like_output(self, values: Sequence[Tensor]) -> Any:
        return _like(self.result, [v if self.create_graph else make(v._payload) for v in values])


def _by_columns(func: _Function, inputs: Tensors, create_graph: bool, strict: bool) -> Any:
    primals = _tensors("jacobian", "inputs", inputs)
    _check_real(primals)
    results = []

    def push(level: forward_mode.Level, tangents: jacobians.Seeds) -> list[Tensor]:
        results.append(func(*map(level.dual, map(ops.clone, primals), tangents)))
        return _tensors("jacobian", "outputs", results[-1])

    for at, x in enumerate(primals if strict else ()):  # Each input must move every output.
        before, after = ([*map(ops.clone, part)] for part in (primals[:at], primals[at + 1 :]))
        jvp(lambda x, a=before, b=after: func(*a, x, *b), x, ops.ones_like(x), strict=True)
    with switched(enabled=create_graph):
        blocks, _ = jacobians.by_columns(push, primals)
    return _like(results[-1], [_like(inputs, row) for row in blocks])


def _tensors(name: str, what: str, value: Any) -> list[Tensor]:
    items = list(value) if isinstance(value, tuple | list) else [value]
    if not items or not all(isinstance(item, Tensor) for item in items):
        raise BadType(f"{name}: {what} must be a tensor or a tuple of them, got {describe(value)}")
    return items


def _like(model: object, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple | list) else values[0]


def _vectors(name: str, v: Tensors | None, partners: Sequence[Tensor]) -> list[Tensor]:
    if v is None and len(partners) == 1 and partners[0].numel() == 1:
        return [ops.ones_like(partners[0])]
    vectors = _tensors(name, "v", v) if v is not None else []
    if [vector.shape for vector in vectors] != [partner.shape for partner in partners]:
        raise BadValue(f"{name}: v must be like {describe(partners)}, got {describe(v)}")
    return vectors


def _check_real(tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_complex() for tensor in tensors):
        raise BadType("jacobian: treat the real and imaginary parts of a complex value as two")
