"""Products with Jacobians and Hessians, and those matrices whole, for functions of tensors.

`inputs`, outputs and `v` are each a tensor or a tuple of them. With `create_graph` the results can
be differentiated. With `strict`, a result that is zero because nothing connects an input to an
output is an error. `gradsmith.func` has the same for nests and for ndarrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runtime.autograd import forward_mode
from runtime.autograd.backward import grad
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]


def vjp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    products = call.pull(call.outputs, _vectors("vjp", v, call.outputs), create_graph)
    return call.like_output(call.outputs), call.like_inputs(products)


def jvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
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
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """`result[i][j]` has the axes of output `i` and then those of input `j`.

    `vectorize` is accepted from code for PyTorch, where it changes only the speed.
    """
    if strategy == "forward-mode":
        return _by_columns(func, inputs, create_graph, strict)
    if strategy != "reverse-mode":
        raise BadValue(
            f"jacobian: strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}"
        )
    call = _Call("jacobian", func, inputs, create_graph, strict)
    blocks = []
    for output in call.outputs:
        rows = [call.pull([output], [unit], create_graph) for unit in _basis(output)]
        parts = [
            _block([row[k] for row in rows], 0, output, x) for k, x in enumerate(call.variables)
        ]
        blocks.append(call.like_inputs(parts))
    return _like(call.result, blocks)


def hessian(
    func: _Function,
    inputs: Any,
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
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and `v` times its Hessian."""
    return _hessian_product("vhp", func, inputs, v, create_graph, strict)


def hvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and its Hessian times `v`. By symmetry that is `vhp`."""
    return _hessian_product("hvp", func, inputs, v, create_graph, strict)


def _hessian_product(
    name: str, func: _Function, inputs: Any, v: Any, create_graph: bool, strict: bool
) -> tuple[Any, Any]:
    call = _Call(name, func, inputs, create_graph, strict)
    products = call.pull(call.gradient(), _vectors(name, v, call.variables), create_graph)
    return call.like_output(call.outputs), call.like_inputs(products)


class _Call:
    """One recorded call, on copies of the inputs that have nodes of their own."""

    def __init__(
        self, name: str, func: _Function, inputs: Any, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.inputs, self.strict = name, inputs, strict
        # Forward mode outside this call differentiates its results, whatever was asked for.
        self.create_graph = create_graph or (bool(mode.levels) and mode.enabled)
        with switched(enabled=self.create_graph):
            self.variables = [ops.clone(x) for x in _tensors(name, "inputs", inputs)]
        with switched(enabled=True):
            self.result = func(*(ops.clone(x.requires_grad_()) for x in self.variables))
        self.outputs = _tensors(name, "outputs", self.result)

    def pull(self, outputs: Sequence[Tensor], vectors: Any, create_graph: bool) -> list[Tensor]:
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


def _by_columns(func: _Function, inputs: Any, create_graph: bool, strict: bool) -> Any:
    primals = _tensors("jacobian", "inputs", inputs)
    with switched(enabled=False):
        result = func(*map(ops.clone, primals))
    outputs = _tensors("jacobian", "outputs", result)
    blocks: list[list[Tensor]] = [[] for _ in outputs]
    for at, x in enumerate(primals):

        def of_one(moving: Tensor, at: int = at) -> Any:
            arguments = [moving if k == at else ops.clone(value) for k, value in enumerate(primals)]
            return tuple(_tensors("jacobian", "outputs", func(*arguments)))

        columns = [jvp(of_one, x, unit, create_graph, strict)[1] for unit in _basis(x)]
        for k, output in enumerate(outputs):
            blocks[k].append(_block([column[k] for column in columns], -1, output, x))
    return _like(result, [_like(inputs, row) for row in blocks])


def _tensors(name: str, what: str, value: Any) -> list[Tensor]:
    items = list(value) if isinstance(value, tuple | list) else [value]
    if not items or not all(isinstance(item, Tensor) for item in items):
        raise BadType(f"{name}: {what} must be a tensor or a tuple of them, got {describe(value)}")
    return items


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple | list) else values[0]


def _vectors(name: str, v: Any, partners: Sequence[Tensor]) -> list[Tensor]:
    if v is None and len(partners) == 1 and partners[0].numel() == 1:
        return [ops.ones_like(partners[0])]
    vectors = _tensors(name, "v", v) if v is not None else []
    if [vector.shape for vector in vectors] != [partner.shape for partner in partners]:
        raise BadValue(f"{name}: v must be like {describe(partners)}, got {describe(v)}")
    return vectors


def _basis(like: Tensor) -> Any:
    if like.is_complex():
        raise BadType("jacobian: treat the real and imaginary parts of a complex value as two")
    positions = ops.reshape(ops.arange(like.numel()), like.shape)
    return (ops._cast(positions == at, like.dtype) for at in range(like.numel()))


def _block(parts: list[Tensor], dim: int, output: Tensor, x: Tensor) -> Tensor:
    shape = (*output.shape, *x.shape)
    if not parts:
        return ops.zeros(shape, dtype=x.dtype)
    with switched(enabled=True):
        return ops.reshape(ops.stack(parts, dim), shape)
