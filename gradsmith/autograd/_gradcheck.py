"""Checks derivatives against central differences. A complex number counts as two real ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.autograd import forward_mode
from runtime.autograd.backward import grad
from runtime.errors import BadType, BadValue
from runtime.graph.recording import switched
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.scopes import ensured, errstate
from runtime.tensor import Tensor, wrap


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def gradcheck(
    func: Callable[..., Any],
    inputs: object,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the derivatives of `func(*inputs)` by each input that requires grad are right.

    Inputs should be in double precision. They are moved in place and put back, so `func` may also
    reach them through a closure. `fast_mode` checks one random direction in place of the whole
    Jacobian. Missing output gradients and gradient dtypes are always checked.
    """
    if check_batched_grad or check_batched_forward_grad or masked:
        raise BadValue("gradcheck: there are no batched gradients or masked tensors to check")
    if not (check_forward_ad or check_backward_ad):
        raise BadValue("gradcheck: nothing to check; set check_forward_ad or check_backward_ad")
    try:
        with switched(enabled=True):
            check = _Check(func, _listed(inputs), eps, atol, rtol, fast_mode)
            if check_backward_ad:
                check.reverse(nondet_tol)
            if check_forward_ad:
                check.forward()
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the gradients of `func`, by its inputs and by `grad_outputs`."""
    inputs = _listed(inputs)
    positions = _differentiated(inputs)
    with switched(enabled=True):
        outputs = _outputs(func(*inputs))
    if grad_outputs is None:
        rng = np.random.default_rng(0)
        grad_outputs = []
        for output in outputs.values():
            values = _shaped(rng.uniform(-1, 1, _width(output)), output)._array
            if gen_non_contig_grad_outputs:
                values = np.stack([values, values], axis=-1)[..., 0]
            grad_outputs.append(wrap(values).requires_grad_())

    def gradients(*arguments: Any) -> tuple[Any, ...]:
        given, seeds = arguments[: len(inputs)], arguments[len(inputs) :]
        variables = [given[at] for at in positions]
        results = list(_outputs(func(*given)).values())
        if not any(result._edge for result in results):
            return tuple(map(ops.zeros_like, variables))
        return grad(results, variables, seeds, create_graph=True, materialize_grads=True)

    return gradcheck(
        gradients,
        [*inputs, *_listed(grad_outputs)],
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
        check_batched_grad=check_batched_grad,
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        fast_mode=fast_mode,
        masked=masked,
    )


class _Check:
    """Holds `J @ directions` by differences, for each output and input, to compare both modes."""

    def __init__(
        self,
        func: Callable[..., object],
        inputs: list[Any],
        eps: float,
        atol: float,
        rtol: float,
        fast: bool,
    ) -> None:
        self.func, self.inputs, self.atol, self.rtol, self.fast = func, inputs, atol, rtol, fast
        self.rng = np.random.default_rng(0)
        self.variables = {at: inputs[at] for at in _differentiated(inputs)}
        for at, x in self.variables.items():
            if np.finfo(x.dtype.dtype).bits < 64:
                message = f"gradcheck: input {at} is {x.dtype.dtype}, so differences will be noisy"
                warnings.warn(f"{message}; use double precision", stacklevel=3)
        self.directions = {at: self._basis(_width(x)) for at, x in self.variables.items()}
        self.widths = {k: _width(y) for k, y in _outputs(func(*inputs)).items()}
        if not self.widths:
            raise BadValue("gradcheck: the function returned no floating-point tensor to check")
        self.numerical = {at: self._differences(at, eps) for at in self.variables}

    def _basis(self, width: int) -> np.ndarray:
        if not self.fast or not width:
            return np.eye(width)
        direction = self.rng.normal(size=(1, width))
        return direction / np.linalg.norm(direction)

    def _by_output(self, columns: list[dict[int, Any]]) -> dict[int, Any]:
        return {
            k: np.reshape([column[k] for column in columns], (len(columns), width)).T
            for k, width in self.widths.items()
        }

    def _differences(self, at: int, eps: float) -> dict[int, Any]:
        array = write_log.addressable(self.variables[at])
        if not array.flags.writeable:
            raise BadValue(f"gradcheck: input {at} is expanded or read-only; pass a clone")
        original, columns = array.copy(), []
        with ensured(np.copyto, array, original):
            for direction in self.directions[at]:
                step = _shaped(eps * direction, self.variables[at])._array
                sides = []
                for moved in (original + step, original - step):
                    array[...] = moved
                    sides.append(
                        {k: _reals(y) for k, y in _outputs(self.func(*self.inputs)).items()}
                    )
                columns.append({k: (sides[0][k] - sides[1][k]) / (2 * eps) for k in self.widths})
        return self._by_output(columns)

    def reverse(self, nondet_tol: float) -> None:
        for k, output in _outputs(self.func(*self.inputs)).items():
            # Unit seeds cannot show a rule that ignores or squares its gradient, so one more is drawn.
            basis = self._basis(self.widths[k])
            seeds = np.vstack([basis, -1.5 * self.rng.uniform(0.5, 1, (1, len(basis))) @ basis])
            seeds[-1] /= max(1, len(basis)) ** 0.5
            rows = [self._pulled(output, seed) for seed in seeds]
            for at, again in self._pulled(output, seeds[-1]).items():
                analytical = np.array([row[at] for row in rows]) @ self.directions[at].T
                numerical = seeds @ self.numerical[at][k]
                self._compare("Jacobian", k, at, analytical[:-1], numerical[:-1])
                self._compare(
                    "gradient under a random seed", k, at, analytical[-1:], numerical[-1:]
                )
                if np.abs(again - rows[-1][at]).max(initial=0) > nondet_tol:
                    raise GradcheckError(
                        f"backward is not reentrant: two passes from output {k} gave different "
                        f"gradients for input {at}"
                    )

    def _pulled(self, output: Tensor, seed: np.ndarray) -> dict[int, Any]:
        if output._edge is None:
            return {at: np.zeros(_width(x)) for at, x in self.variables.items()}
        variables = list(self.variables.values())
        found = grad(output, variables, _shaped(seed, output), True, materialize_grads=True)
        return dict(zip(self.variables, map(_reals, found), strict=True))

    def forward(self) -> None:
        for at, x in self.variables.items():
            columns = []
            for direction in self.directions[at]:
                with forward_mode.dual_level() as level:
                    dual = level.dual(ops.clone(x), _shaped(direction, x))
                    outputs = _outputs(self.func(*(dual if v is x else v for v in self.inputs)))
                    tangents = {k: level.tangent(y) for k, y in outputs.items()}
                columns.append(
                    {
                        k: np.zeros(self.widths[k]) if t is None else _reals(t)
                        for k, t in tangents.items()
                    }
                )
            for k, analytical in self._by_output(columns).items():
                self._compare("Forward-mode Jacobian", k, at, analytical, self.numerical[at][k])

    def _compare(
        self, what: str, output: int, at: int, analytical: np.ndarray, numerical: np.ndarray
    ) -> None:
        with errstate(invalid="ignore"):
            wrong = ~(np.abs(analytical - numerical) <= self.atol + self.rtol * np.abs(numerical))
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise GradcheckError(
                f"{what} mismatch for output {output} with respect to input {at}, in "
                f"{wrong.sum()} of {wrong.size} entries. The first, at [{row}, {column}], is "
                f"{analytical[row, column]:.8g}, and {numerical[row, column]:.8g} by differences.\n"
                f"numerical:\n{numerical}\nanalytical:\n{analytical}"
            )


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _differentiated(inputs: Sequence[Any]) -> list[int]:
    positions = [at for at, v in enumerate(inputs) if isinstance(v, Tensor) and v._edge is not None]
    if not positions:
        raise BadValue("gradcheck: at least one input must require grad")
    if boxed := [at for at in positions if inputs[at]._box is not None]:
        raise BadType(
            f"gradcheck: input {boxed[0]} is sharded, traced or dual, so it cannot be moved in "
            "place. Pass a plain tensor, and convert it inside the function."
        )
    return positions


def _outputs(result: object) -> dict[int, Tensor]:
    """Those that can have a derivative. One that has no graph is checked to be constant."""
    outputs = enumerate(_listed(result))
    return {k: y for k, y in outputs if isinstance(y, Tensor) and y.dtype.kind in "fc"}


def _width(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _reals(tensor: Tensor) -> np.ndarray:
    values = tensor._array if tensor._box is None else tensor._box.concrete("gradcheck")
    return np.array(values, complex if tensor.is_complex() else float).reshape(-1).view(float)


def _shaped(reals: np.ndarray, like: Tensor) -> Tensor:
    values = np.array(reals).view(complex if like.is_complex() else float)
    return wrap(values.astype(like.dtype.dtype).reshape(like.shape))
