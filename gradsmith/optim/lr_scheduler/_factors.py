"""Schedules that multiply the rate by a factor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from gradsmith.optim.lr_scheduler._base import LRScheduler, per_group
from gradsmith.optim.optimizer import Optimizer

Lambdas = Callable[[int], float] | Sequence[Callable[[int], float]]


class _Factor(LRScheduler):
    """The rate at an epoch is its base times `_factor(epoch)`.

    A step multiplies the current rate by the factor's change, so that several schedulers, or the
    user, can act on one optimizer.
    """

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        if epoch == 0:
            return self._factor(0)
        before = self._factor(epoch - 1)
        return 1.0 if self._is_initial or not before else self._factor(epoch) / before

    def get_lr(self) -> list[float]:
        change = self._change(self.last_epoch)
        return [rate * change for rate in self._current()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Factor):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if step_size <= 0:
            raise ValueError(f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1.0


class MultiStepLR(_Factor):
    """Multiplies by `gamma` at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(milestone <= epoch for milestone in self.milestones.elements())

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]


class ExponentialLR(_Factor):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial or epoch == 0 else self.gamma


class ConstantLR(_Factor):
    """`factor` times the rate until epoch `total_iters`."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 < factor <= 1:
            raise ValueError(f"factor must be above 0 and at most 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_Factor):
    """A factor that goes linearly from `start_factor` to `end_factor` in `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"{start_factor=} must be in (0, 1] and {end_factor=} in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return (1 - done) * self.start_factor + done * self.end_factor


class PolynomialLR(_Factor):
    """The factor (1 - epoch / total_iters) ** power, which stays at its last value."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        if total_iters <= 0:
            raise ValueError(f"total_iters must be positive, not {total_iters}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return (1 - min(epoch / self.total_iters, 1)) ** self.power


class _Lambdas(LRScheduler):
    _functions = ("lr_lambdas",)

    def __init__(self, optimizer: Optimizer, lr_lambda: Lambdas, last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def _times_lambdas(self, rates: list[float]) -> list[float]:
        return [rate * f(self.last_epoch) for rate, f in zip(rates, self.lr_lambdas, strict=False)]


class LambdaLR(_Lambdas):
    """The base rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[float]:
        return self._times_lambdas(self.base_lrs)


class MultiplicativeLR(_Lambdas):
    """Multiplies by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        return self._current() if self._is_initial else self._times_lambdas(self._current())
