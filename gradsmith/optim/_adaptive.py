"""Optimizers that divide the gradient by a running measure of its size."""

from __future__ import annotations

from typing import Any

from gradsmith.optim._elementwise import Elementwise, Options, arguments, blend
from gradsmith.optim.optimizer import Group, Params


class RMSprop(Elementwise):
    """Divides by the root of a moving mean square, or with `centered` of a moving variance."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _buffers(self, o: Options) -> dict[str, float]:
        wanted = {"square_avg": True, "momentum_buffer": o.momentum, "grad_avg": o.centered}
        return {name: 0 for name in wanted if wanted[name]}

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        spread = buffers[0]
        blend(spread, grad * grad, o.alpha)
        if o.centered:
            mean = buffers[-1]
            blend(mean, grad, o.alpha)
            spread = spread - mean * mean
        change = grad / (xp.sqrt(spread) + o.eps)
        if o.momentum:
            velocity = buffers[1]
            velocity *= o.momentum
            velocity += change
            change = velocity
        p -= o.lr * change


class Adagrad(Elementwise):
    """Divides by the root of the sum of all past squares (Duchi et al., 2011)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _buffers(self, o: Options) -> dict[str, float]:
        return {"sum": o.initial_accumulator_value}

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        (total,) = buffers
        total += grad * grad
        p -= o.lr / (1 + (o.step - 1) * o.lr_decay) * grad / (xp.sqrt(total) + o.eps)


class Adadelta(Elementwise):
    """Scales the gradient by the ratio of recent steps to recent gradients (Zeiler, 2012)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["rho"] > 1:
            raise ValueError(f"Invalid rho: {group['rho']} is above 1")

    def _buffers(self, o: Options) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        gradients, steps = buffers
        blend(gradients, grad * grad, o.rho)
        change = xp.sqrt((steps + o.eps) / (gradients + o.eps)) * grad
        blend(steps, change * change, o.rho)
        p -= o.lr * change
