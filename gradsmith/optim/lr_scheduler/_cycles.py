"""Schedules that fall and rise: cosines, triangles and the single cycle."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith.optim.lr_scheduler._base import LRScheduler, checked, per_group
from gradsmith.optim.optimizer import Group, Optimizer

Numbers = float | Sequence[float]


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _line(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


def _require_momentum(optimizer: Optimizer) -> None:
    if not {"momentum", "betas"} & checked(optimizer).defaults.keys():
        raise ValueError(
            f"{type(optimizer).__name__} has no momentum to cycle: pass cycle_momentum=False"
        )


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


def _store(optimizer: Optimizer, **options: Any) -> None:
    values = {name: per_group(name, value, optimizer) for name, value in options.items()}
    for number, group in enumerate(optimizer.param_groups):
        group.update({name: values[name][number] for name in values})


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the base rate down to `eta_min` in `T_max` epochs, and up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_max <= 0:
            raise ValueError(f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Builds on the current rates, so that other schedulers can act on them too."""
        if self._is_initial:
            return self._current()
        epoch, floor = self.last_epoch, self.eta_min
        before, now = (_cosine(1, 0, e / self.T_max) for e in (epoch - 1, epoch))
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:  # At the bottom there is no ratio.
            pairs = zip(self._current(), self.base_lrs, strict=False)
            return [rate + (base - floor) * now for rate, base in pairs]
        return [floor + (rate - floor) * now / before for rate in self._current()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines of `T_0`, `T_0 * T_mult`, ... epochs. `step` takes fractional epochs too."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not (isinstance(T_0, int) and isinstance(T_mult, int) and T_0 > 0 and T_mult > 0):
            raise ValueError(f"{T_0=} and {T_mult=} must be positive integers")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_cur: float = 0
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: Any = None) -> None:
        if epoch is not None and epoch < 0:
            raise ValueError(f"expected a non-negative epoch, got {epoch}")
        if epoch is None:
            epoch = self.last_epoch + 1 + self.T_cur % 1
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(math.floor(epoch))

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]


class CyclicLR(LRScheduler):
    """Triangles between `base_lr` and `max_lr`, with momentum going the other way (Smith, 2017)."""

    _functions = ("_scale_fns",)

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Numbers,
        max_lr: Numbers,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Numbers = 0.8,
        max_momentum: Numbers = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"mode must be triangular, triangular2 or exp_range, not {mode!r}")
        if scale_mode not in ("cycle", "iterations"):
            raise ValueError(f"scale_mode must be 'cycle' or 'iterations', not {scale_mode!r}")
        self.max_lrs = per_group("max_lr", max_lr, optimizer)
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fns, self.cycle_momentum = [scale_fn] if scale_fn else [], cycle_momentum
        if cycle_momentum:
            _require_momentum(optimizer)
            _store(optimizer, max_momentum=max_momentum, base_momentum=base_momentum)
        if last_epoch == -1:
            _store(optimizer, lr=base_lr)
        super().__init__(optimizer, last_epoch)

    def _scale(self, finished: int) -> float:
        for scale_fn in self._scale_fns:
            return scale_fn(finished + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**finished if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        finished, position = divmod(self.last_epoch, self.total_size)
        done, peak = position / self.total_size, self.step_ratio
        height = (done / peak if done <= peak else (1 - done) / (1 - peak)) * self._scale(finished)
        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                _set_momentum(group, _line(group["max_momentum"], group["base_momentum"], height))
        return [_line(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]


class OneCycleLR(LRScheduler):
    """Up to `max_lr` and then far below the start, stepped once a batch (Smith and Topin, 2019)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Numbers,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Numbers = 0.85,
        max_momentum: Numbers = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        if total_steps <= 0:
            raise ValueError(f"total_steps must be positive, not {total_steps}")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be between 0 and 1, not {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        if cycle_momentum:
            _require_momentum(optimizer)
        self.total_steps, self.pct_start, self.three_phase = total_steps, pct_start, three_phase
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        if last_epoch == -1:
            first = [peak / div_factor for peak in per_group("max_lr", max_lr, optimizer)]
            last = [rate / final_div_factor for rate in first]
            _store(optimizer, initial_lr=first, max_lr=max_lr, min_lr=last)
            if cycle_momentum:
                _store(optimizer, max_momentum=max_momentum, base_momentum=base_momentum)
        super().__init__(optimizer, last_epoch)

    def _corners(self) -> list[tuple[float, str, str]]:
        """The steps where phases meet, with the groups' keys for rate and momentum there."""
        peak = self.pct_start * self.total_steps - 1
        return [
            (0, "initial_lr", "max_momentum"),
            (peak, "max_lr", "base_momentum"),
            *([(2 * peak, "initial_lr", "max_momentum")] if self.three_phase else []),
            (self.total_steps - 1, "min_lr", "max_momentum"),
        ]

    def get_lr(self) -> list[float]:
        step = self.last_epoch
        if step > self.total_steps:
            raise ValueError(f"Tried to step {step} times, but total_steps is {self.total_steps}")
        phases = list(itertools.pairwise(self._corners()))
        start, end = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        done = (step - start[0]) / (end[0] - start[0]) if end[0] != start[0] else 1.0
        anneal = _cosine if self.anneal_strategy == "cos" else _line
        groups = self.optimizer.param_groups
        if self.cycle_momentum:
            for group in groups:
                _set_momentum(group, anneal(group[start[2]], group[end[2]], done))
        return [anneal(group[start[1]], group[end[1]], done) for group in groups]
