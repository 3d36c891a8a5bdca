"""Calling a module that has forward or backward hooks."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from gradsmith import _core as gs
from gradsmith._hook_list import Hook
from gradsmith.autograd import Function
from gradsmith.nn._interface import ModuleLike
from runtime.tensor import Tensor

Values = tuple[Any, ...]


def call(module: ModuleLike, args: Values, kwargs: dict[str, Any]) -> Any:
    hooks = module._call_hooks
    waiting, output = hooks.on("after"), None
    try:
        for hook in hooks.on("before"):
            args, kwargs = _run_before(hook, module, args, kwargs)
        backward = None
        if gs.is_grad_enabled() and (hooks.on("before backward") or hooks.on("after backward")):
            backward = _BackwardHooks(module)
            args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        while waiting:
            output = _run_after(waiting.pop(0), module, args, kwargs, output)
        return backward.watch_output(output) if backward else output
    finally:
        # Hooks are still waiting only if something has raised.
        for hook in waiting:
            if hook.always_call:
                _run_after(hook, module, args, kwargs, output)


def _run_before(
    hook: Hook, module: ModuleLike, args: Values, kwargs: dict[str, Any]
) -> tuple[Values, dict[str, Any]]:
    result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []))
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("a forward pre-hook with kwargs must return None or (args, kwargs)")
    return result


def _run_after(
    hook: Hook, module: ModuleLike, args: Values, kwargs: dict[str, Any], output: Any
) -> Any:
    result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
    return output if result is None else result


class _Tap(Function):
    """The identity, whose backward passes all its gradients at once through a callback."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Values], Values], *tensors: Tensor) -> Values:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Values:
        return None, *ctx.callback(grads)


def _differentiable(values: Values) -> list[int]:
    return [i for i, v in enumerate(values) if isinstance(v, Tensor) and v.requires_grad]


def _tap(values: Values, callback: Callable[[Values], Values]) -> Values:
    """`values`, set to call `callback` with a gradient or None for each of them."""
    places, count = _differentiable(values), len(values)
    if not places:
        return values

    def spread(grads: Values) -> Values:
        by_place = dict(zip(places, grads, strict=True))
        changed = callback(tuple(by_place.get(i) for i in range(count)))
        return tuple(changed[i] for i in places)

    tapped = dict(zip(places, _Tap.apply(spread, *(values[i] for i in places)), strict=True))
    return tuple(tapped.get(i, value) for i, value in enumerate(values))


class _BackwardHooks:
    """The backward hooks of one call: taps on its outputs and on its positional inputs."""

    def __init__(self, module: ModuleLike) -> None:
        self.module = module
        self.before = module._call_hooks.on("before backward")
        self.after = module._call_hooks.on("after backward")
        self.grad_output: Values | None = None

    def watch_inputs(self, args: Values) -> Values:
        self.input_count, self.has_inputs = len(args), bool(_differentiable(args))
        return _tap(args, self.at_inputs)

    def watch_output(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return _tap((output,), self.at_outputs)[0]
        if not isinstance(output, tuple):
            warnings.warn(
                "backward hooks run only for modules that return a Tensor or a tuple, "
                f"not {type(output).__name__}",
                stacklevel=4,
            )
            return output
        return getattr(output, "_make", tuple)(_tap(output, self.at_outputs))

    def at_outputs(self, grads: Values) -> Values:
        self.grad_output = grads = self.run(self.before, grads)
        if not self.has_inputs:
            self.at_inputs((None,) * self.input_count)
        return grads

    def at_inputs(self, grads: Values) -> Values:
        grad_output, self.grad_output = self.grad_output, None
        # A second derivative can reach the inputs without passing the outputs.
        return grads if grad_output is None else self.run(self.after, grads, grad_output)

    def run(self, hooks: list[Hook], grads: Values, *more: Values) -> Values:
        for hook in hooks:
            result = hook.function(self.module, grads, *more)
            if result is None:
                continue
            if not isinstance(result, tuple | list) or len(result) != len(grads):
                raise RuntimeError(f"a backward hook must return None or {len(grads)} gradients")
            grads = tuple(result)
        return grads
