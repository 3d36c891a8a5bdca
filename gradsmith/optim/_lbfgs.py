"""Limited-memory BFGS."""

from __future__ import annotations

from functools import partial
from typing import Any

from gradsmith import _core as gs
from gradsmith.optim._line_search import StrongWolfe, Trial
from gradsmith.optim.optimizer import Closure, Group, Optimizer, Params
from runtime.scopes import ensured
from runtime.tensor import Tensor

# A pair with less curvature than this would make the estimated Hessian nearly singular.
_LEAST_CURVATURE = 1e-10


def _largest(vector: Tensor) -> float:
    return vector.abs().max().item()


class _Objective:
    """The closure as a function of one real vector: all parameters, complex ones as two parts."""

    def __init__(self, params: list[Tensor], closure: Closure) -> None:
        self._params, self._closure, self.calls = params, closure, 0

    @staticmethod
    def _parts(tensor: Tensor) -> tuple[Tensor, ...]:
        return (tensor.real, tensor.imag) if tensor.is_complex() else (tensor,)

    def evaluate(self) -> tuple[Any, float, Tensor]:
        """What the closure returned, that as a number, and the gradient."""
        self.calls += 1
        with gs.enable_grad():
            loss = self._closure()
        if loss is None:
            raise TypeError("the closure of LBFGS must return the loss")
        grads = (gs.zeros_like(p) if p.grad is None else p.grad for p in self._params)
        grad = gs.cat([part.reshape(-1) for g in grads for part in self._parts(g)])
        return loss, loss.item() if isinstance(loss, Tensor) else float(loss), grad

    def move(self, step: float, direction: Tensor) -> None:
        parts = [part for p in self._params for part in self._parts(p)]
        changes = (step * direction).split([part.numel() for part in parts])
        for part, change in zip(parts, changes, strict=True):
            part.add_(change.reshape(part.shape))

    def probe(self, step: float, direction: Tensor) -> Trial:
        """Evaluate a step away, and put the parameters back exactly."""
        with ensured(self._put_back, [p.clone() for p in self._params]):
            self.move(step, direction)
            _, loss, grad = self.evaluate()
        return Trial(step, loss, grad.dot(direction).item(), grad)

    def _put_back(self, origin: list[Tensor]) -> None:
        for p, values in zip(self._params, origin, strict=True):
            p.copy_(values)


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step(closure)` runs up to `max_iter` iterations.

    `line_search_fn` is None for steps of length `lr`, or "strong_wolfe".
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")
        super().add_param_group(param_group)

    def _check_group(self, group: Group) -> None:
        if not group["lr"] >= 0:
            raise ValueError(f"Invalid lr: {group['lr']} is not at least 0")
        if group["history_size"] < 1:
            raise ValueError(f"Invalid history_size: {group['history_size']} is not at least 1")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                f"line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}"
            )

    def step(self, closure: Closure | None = None) -> Any:
        """Returns the loss from before the first iteration."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that recomputes the loss and gradients")
        (group,) = self.param_groups
        state = self.state[group["params"][0]]
        if not state:
            state.update(func_evals=0, n_iter=0, old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        objective = _Objective(group["params"], closure)
        with gs.no_grad():
            first_loss, loss, grad = objective.evaluate()
            self._iterate(group, state, objective, loss, grad)
        state["func_evals"] += objective.calls
        return first_loss

    def _iterate(
        self, group: Group, state: dict[str, Any], objective: _Objective, loss: float, grad: Tensor
    ) -> None:
        tolerance = group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            step = float(group["lr"])
            if state["n_iter"]:
                self._remember(state, grad, group["history_size"])
            else:
                step *= min(1.0, 1 / grad.abs().sum().item())
            direction = self._direction(state, grad)
            state["n_iter"] += 1
            state.update(d=direction, t=step, prev_flat_grad=grad, prev_loss=loss)
            start = Trial(0.0, loss, grad.dot(direction).item(), grad)
            if start.slope > -tolerance:
                return
            reach = _largest(direction)
            if group["line_search_fn"]:
                probe = partial(objective.probe, direction=direction)
                budget = group["max_eval"] - objective.calls
                step, loss, _, grad = StrongWolfe(probe, start, reach, budget).search(step)
                state["t"] = step
            objective.move(step, direction)
            if remaining and not group["line_search_fn"]:
                _, loss, grad = objective.evaluate()
            stuck = step * reach <= tolerance or abs(loss - start.loss) < tolerance
            if stuck or objective.calls >= group["max_eval"]:
                return

    @staticmethod
    def _remember(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
        """Record the last step s and the change y that it made in the gradient."""
        s, y = state["d"] * state["t"], grad - state["prev_flat_grad"]
        curvature = y.dot(s).item()
        if curvature > _LEAST_CURVATURE:
            for name, value in (("old_stps", s), ("old_dirs", y), ("ro", 1 / curvature)):
                state[name] = [*state[name], value][-history_size:]
            state["H_diag"] = curvature / y.dot(y).item()

    @staticmethod
    def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
        """-H⁻¹ grad by the two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
        history = list(zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True))
        direction, weights = -grad, []
        for s, y, rho in reversed(history):
            weights.append(rho * s.dot(direction).item())
            direction = direction - weights[-1] * y
        direction = direction * state["H_diag"]
        for s, y, rho in history:
            direction = direction + (weights.pop() - rho * y.dot(direction).item()) * s
        return direction
