"""The machinery of optimizers that treat each element alone.

Such an optimizer writes its rule once, with Python's in-place operators and a few functions of a
namespace `xp`. For a plain parameter the rule gets ndarrays and NumPy, a block at a time so that
its temporaries stay in the cache. For any other, such as a sharded one, it gets Tensors and
gradsmith.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradsmith import _core as gs
from gradsmith.optim.optimizer import Closure, Group, Optimizer
from runtime.memory.write_log import writable
from runtime.methods.values import values_of
from runtime.scopes import errstate
from runtime.tensor import Tensor

Options = SimpleNamespace

# Small enough for malloc to reuse temporaries without asking the system for pages.
_BLOCK_BYTES = 96 * 1024

_AT_LEAST_ZERO = (
    "lr",
    "eps",
    "weight_decay",
    "momentum",
    "alpha",
    "rho",
    "lr_decay",
    "momentum_decay",
    "initial_accumulator_value",
)


def _plain(value: Any) -> Any:
    """Options as Python numbers, which leave the dtype of an array as it is."""
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, Tensor | np.generic) else value


def _blocks(arrays: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    first = arrays[0]
    if first.nbytes <= _BLOCK_BYTES:
        yield arrays
        return
    if all(array.flags.c_contiguous for array in arrays):
        arrays = [array.reshape(-1) for array in arrays]
    length = len(arrays[0])
    rows = max(1, _BLOCK_BYTES * length // first.nbytes)
    for start in range(0, length, rows):
        yield [array[start : start + rows] for array in arrays]


def scalar_state(value: float) -> Tensor:
    """A counter or other number in a parameter's state, which PyTorch keeps as a tensor."""
    is_double = gs.get_default_dtype() == gs.float64
    return gs.tensor(value, dtype=gs.float64 if is_double else gs.float32)


class Elementwise(Optimizer):
    """Subclasses name their buffers in `_buffers` and give the rule in `_update`."""

    def _buffers(self, o: Options) -> dict[str, float]:
        """The state tensors of a parameter's shape, with their first values."""
        raise NotImplementedError

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        """Change `p` and `buffers` in place, and never `grad`."""
        raise NotImplementedError

    def _begin(self, o: Options, state: dict[str, Any]) -> None:
        """Advance the numbers in a parameter's state, and put what the rule needs in `o`."""
        if "step" not in state:
            state["step"] = scalar_state(0.0)
        count = writable(state["step"])
        count[...] = o.step = count.item() + 1

    def _check_group(self, group: Group) -> None:
        for name in _AT_LEAST_ZERO:
            if name in self.defaults and not _plain(group[name]) >= 0:
                raise ValueError(f"Invalid {name}: {group[name]} is not at least 0")
        if "betas" in self.defaults:
            betas = _plain(group["betas"])
            if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
                raise ValueError(f"Invalid betas: {group['betas']} is not a pair within [0, 1)")
        for name in ("capturable", "differentiable"):
            if group.get(name):
                raise NotImplementedError(f"{name}=True is not supported")

    def _restore(self, param: Tensor, name: Any, value: Any) -> Any:
        if name == "step" and not isinstance(value, Tensor):
            return scalar_state(float(value))
        if name == "mu_product":
            return value.clone()  # A cast would change how a resumed run rounds.
        if (
            name != "step"
            and isinstance(value, Tensor)
            and value.dim()
            and value.shape != param.shape
        ):
            raise ValueError(
                f"the loaded '{name}' has shape {tuple(value.shape)}, "
                f"and its parameter {tuple(param.shape)}"
            )
        return super()._restore(param, name, value)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None
        if closure is not None:
            with gs.enable_grad():
                loss = closure()
        with gs.no_grad(), errstate(all="ignore"):
            for group in self.param_groups:
                o = Options(**{name: _plain(group[name]) for name in self.defaults})
                first_values = self._buffers(o)
                for p in group["params"]:
                    if p.grad is not None:
                        self._step_one(o, p, p.grad, first_values)
        return loss

    def _step_one(
        self, o: Options, p: Tensor, grad: Tensor, first_values: dict[str, float]
    ) -> None:
        buffers = []
        if first_values:
            state = self.state[p]
            self._begin(o, state)
            for name, value in first_values.items():
                if state.get(name) is None:
                    state[name] = gs.full_like(
                        p, complex(value, value) if p.is_complex() else value
                    )
                buffers.append(state[name])
        xp: Any
        pieces: Iterable[list[Any]]
        if p._box is None and grad._box is None:
            operands = [
                writable(p),
                np.asarray(values_of(grad, "an optimizer's step")),
                *map(writable, buffers),
            ]
            xp, pieces = np, _blocks(operands)
        else:
            xp, pieces = gs, [[p, grad, *buffers]]
        is_complex = p.is_complex()
        for piece in pieces:
            # A complex number is optimized as two real ones.
            parts = ([x.real for x in piece], [x.imag for x in piece]) if is_complex else (piece,)
            for values, slope, *rest in parts:
                self._update(xp, o, values, self._decayed(o, values, slope), *rest)

    def _decayed(self, o: Options, p: Any, grad: Any) -> Any:
        """Apply `maximize` and weight decay, and return the gradient to descend."""
        if o.maximize:
            grad = -grad
        if not o.weight_decay:
            return grad
        if getattr(o, "decoupled_weight_decay", False):
            p *= 1 - o.lr * o.weight_decay
            return grad
        return grad + o.weight_decay * p


def blend(average: Any, value: Any, keep: float) -> None:
    """One step of an exponential moving average, in place."""
    average *= keep
    average += (1 - keep) * value


def arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """An optimizer's defaults: the `locals()` of its `__init__` on entry, less the parameters."""
    return {name: v for name, v in scope.items() if name not in ("self", "params", "__class__")}
