"""Adam and its relatives: moving averages of the gradient and of its size."""

from __future__ import annotations

import math
from typing import Any

from gradsmith.optim._elementwise import Elementwise, Options, arguments, blend, scalar_state
from gradsmith.optim.optimizer import Params


class _TwoMoments(Elementwise):
    def _buffers(self, o: Options) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _begin(self, o: Options, state: dict[str, Any]) -> None:
        super()._begin(o, state)
        # An average that starts at zero has gathered only this much weight.
        o.weight1, o.weight2 = (1 - beta**o.step for beta in o.betas)

    @staticmethod
    def _observe(o: Options, grad: Any, mean: Any, square: Any) -> None:
        blend(mean, grad, o.betas[0])
        blend(square, grad * grad, o.betas[1])


class Adam(_TwoMoments):
    """Kingma and Ba (2015), and with `amsgrad` Reddi et al. (2018)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _buffers(self, o: Options) -> dict[str, float]:
        return super()._buffers(o) | ({"max_exp_avg_sq": 0} if o.amsgrad else {})

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        mean, square, *peak = buffers
        self._observe(o, grad, mean, square)
        if peak:
            peak[0][...] = square = xp.maximum(peak[0], square)
        # lr · (mean / w1) / (√(square / w2) + eps), with √w2 moved out to save a pass.
        root = math.sqrt(o.weight2)
        scale = xp.sqrt(square)
        scale += o.eps * root
        change = mean * (o.lr * root / o.weight1)
        change /= scale
        p -= change


class AdamW(Adam):
    """Adam whose weight decay bypasses the averages (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, **arguments(locals()), decoupled_weight_decay=True)


class Adamax(Elementwise):
    """Adam under the maximum norm."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _buffers(self, o: Options) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        mean, peak = buffers
        blend(mean, grad, o.betas[0])
        peak[...] = xp.maximum(o.betas[1] * peak, abs(grad) + o.eps)
        p -= o.lr / (1 - o.betas[0] ** o.step) * mean / peak


class NAdam(_TwoMoments):
    """Adam with Nesterov momentum (Dozat, 2016)."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _begin(self, o: Options, state: dict[str, Any]) -> None:
        super()._begin(o, state)
        now, following = (
            o.betas[0] * (1 - 0.5 * 0.96 ** (step * o.momentum_decay))
            for step in (o.step, o.step + 1)
        )
        product = state.setdefault("mu_product", scalar_state(1.0)).mul_(now).item()
        o.of_grad, o.of_mean = (1 - now) / (1 - product), following / (1 - product * following)

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        mean, square = buffers
        self._observe(o, grad, mean, square)
        p -= o.lr * (o.of_grad * grad + o.of_mean * mean) / (xp.sqrt(square / o.weight2) + o.eps)


class RAdam(_TwoMoments):
    """Adam that adapts only once the variance is well estimated (Liu et al., 2020)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, arguments(locals()))

    def _update(self, xp: Any, o: Options, p: Any, grad: Any, *buffers: Any) -> None:
        mean, square = buffers
        self._observe(o, grad, mean, square)
        # The length of the simple moving average that `square` resembles, at last and by now.
        limit = 2 / (1 - o.betas[1]) - 1
        length = limit - 2 * o.step * o.betas[1] ** o.step / o.weight2
        change = o.lr / o.weight1 * mean
        if length > 5:
            trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
            change *= math.sqrt(trust * o.weight2) / (xp.sqrt(square) + o.eps)
        p -= change
