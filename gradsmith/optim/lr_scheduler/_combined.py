"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from gradsmith.optim.lr_scheduler._base import LRScheduler
from gradsmith.optim.lr_scheduler._plateau import ReduceLROnPlateau
from gradsmith.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        if not schedulers:
            raise ValueError(f"{type(self).__name__} needs at least one scheduler")
        self.optimizer = schedulers[0].optimizer if optimizer is None else optimizer
        for scheduler in schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError("ReduceLROnPlateau cannot be combined: its step needs a metric")
            if scheduler.optimizer is not self.optimizer:
                raise ValueError("combined schedulers must all belong to the same optimizer")
        self._schedulers = list(schedulers)
        self._last_lr = self._current()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        schedulers = self._schedulers
        if len(state_dict.get("_schedulers", ())) != len(schedulers):
            raise ValueError(f"the loaded state dict does not hold {len(schedulers)} schedulers")
        for scheduler, state in zip(schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": schedulers})

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            raise TypeError(f"{type(self).__name__}.step takes no epoch")
        self._advance()
        self._last_lr = self._current()

    def _advance(self) -> None:
        raise NotImplementedError


class ChainedScheduler(_Combined):
    """Steps all of `schedulers`, in order, at each step."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(schedulers, optimizer)

    def _advance(self) -> None:
        for scheduler in self._schedulers:
            scheduler.step()

    def _restart(self) -> None:
        for scheduler in self._schedulers:
            scheduler._restart()


class SequentialLR(_Combined):
    """Follows one of `schedulers` at a time. The next starts afresh at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, "
                f"not {len(milestones)}"
            )
        self._milestones = list(milestones)
        self._hand_over(self._schedulers[0])
        self.last_epoch = last_epoch + 1
        self._last_lr = self._current()

    def _hand_over(self, scheduler: LRScheduler) -> None:
        """Undo what other schedulers did to the rates, and start `scheduler` from its beginning."""
        self._write([group["initial_lr"] for group in self.optimizer.param_groups])
        scheduler._restart()

    def _restart(self) -> None:
        self.last_epoch = 0
        self._schedulers[0]._restart()

    def _advance(self) -> None:
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            self._hand_over(scheduler)
        else:
            scheduler.step()
