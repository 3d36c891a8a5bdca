"""`LRScheduler`: the count of steps, and writing rates to an optimizer's groups."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from gradsmith.optim.optimizer import Optimizer
from runtime.tensor import Tensor


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """One value for each parameter group, from one for all or from a list."""
    count = len(checked(optimizer).param_groups)
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} needs {count} values, one for each group, but has {len(value)}")
    return list(value)


def checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer


class LRScheduler:
    """The base of all schedulers. Subclasses define `get_lr`, from `last_epoch` and `base_lrs`."""

    # Attributes that hold a user's function, or a list of them. Code is not saved; the attributes
    # of a callable object are.
    _functions: ClassVar[tuple[str, ...]] = ()
    # True during the step that the constructor takes.
    _is_initial = False
    # Custom schedulers commonly read this, and warn if it is false.
    _get_lr_called_within_step = True

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"param_groups[{number}] has no 'initial_lr', which resuming at {last_epoch=} "
                    "needs: load the optimizer's state first"
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._first_step()

    def _first_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _restart(self) -> None:
        self.last_epoch = -1
        self._first_step()

    def _current(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _write(self, rates: Sequence[float]) -> None:
        # Groups added after the scheduler was made may have no rate, and keep their own.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = self._current()

    def get_lr(self) -> list[float]:
        """Each group's rate at `last_epoch`. For the rates in use, call `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not define a `get_lr` method")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, where `get_lr` would build on those of the epoch before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Go to the next epoch, or jump to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._write(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        for name in self._functions:
            state[name] = [
                None if inspect.isroutine(f) else dict(getattr(f, "__dict__", {})) or None
                for f in state[name]
            ]
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if lacking := sorted(self.state_dict().keys() - state_dict.keys() - {"_is_initial"}):
            raise ValueError(
                f"the loaded state dict lacks {lacking} of {type(self).__name__}: "
                "it comes from another kind of scheduler"
            )
        state = {name: copy.copy(value) for name, value in state_dict.items()}
        for name in self._functions:
            for function, attributes in zip(getattr(self, name), state.pop(name), strict=True):
                if attributes is not None:
                    vars(function).update(attributes)
        vars(self).update(state)
