"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from gradsmith.optim._elementwise import Elementwise, Options, arguments
from gradsmith.optim.optimizer import Group, Params


class SGD(Elementwise):
    """Gradient descent, with optional classical or Nesterov momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")

    def _buffers(self, o: Options) -> dict[str, float]:
        return {"momentum_buffer": 0} if o.momentum else {}

    def _begin(self, o: Options, state: dict[str, Any]) -> None:
        # The first gradient starts the velocity at full weight.
        o.intake = 1 if state.get("momentum_buffer") is None else 1 - o.dampening

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        for velocity in buffers:
            velocity *= o.momentum
            velocity += grad if o.intake == 1 else o.intake * grad
            grad = grad + o.momentum * velocity if o.nesterov else velocity
        p -= o.lr * grad
