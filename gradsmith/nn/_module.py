"""`Module`: a tree of parameters, buffers and other modules."""

from __future__ import annotations

import builtins
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from numpy.typing import DTypeLike

from gradsmith import _core as gs
from gradsmith._hook_list import HookList, RemovableHandle
from gradsmith.nn import _hooked_call, _state_dict
from gradsmith.nn.parameter import Buffer
from runtime.devices import DeviceLike
from runtime.graph.journal import note_assignment
from runtime.tensor import Parameter, Tensor

_REGISTRIES = ("_parameters", "_buffers", "_modules")


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of every layer and model. Subclasses define `forward`.

    Assigning a `Parameter`, a `Buffer` or a `Module` to an attribute registers it.
    """

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _call_hooks: HookList
    _state_hooks: HookList

    def __init__(self) -> None:
        self.__dict__.update(
            training=True,
            _parameters={},
            _buffers={},
            _modules={},
            _non_persistent_buffers_set=set(),
            _call_hooks=HookList(),
            _state_hooks=HookList(),
        )

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define a `forward` method")

    # An attribute, so that type checkers let each subclass choose its own signature.
    forward: Callable[..., Any] = _missing_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_hooks:
            return _hooked_call.call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    # Members

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        if "_parameters" in attributes:
            for registry in _REGISTRIES:
                members = attributes[registry]
                if name in members:
                    return members[name]
        elif name in Module.__annotations__:
            raise AttributeError(f"{type(self).__name__} has not called Module.__init__()")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self._store("_parameters", name, value, replace=True)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            self._store("_modules", name, value, replace=True)
        elif isinstance(value, Buffer):
            self._store("_buffers", name, value, replace=True)
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            self._store("_buffers", name, value, replace=True)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__[registry]:
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        members = (name for registry in _REGISTRIES for name in self.__dict__[registry])
        return sorted({*super().__dir__(), *filter(str.isidentifier, members)})

    def _store(self, registry: str, name: str, value: Any, replace: bool = False) -> None:
        """Register a member. With `replace` it may take the name of a member of another kind."""
        kind = registry[1:-1]
        expected = {"parameter": Parameter, "buffer": Tensor, "module": Module}[kind]
        attributes = self.__dict__
        if registry not in attributes:
            raise AttributeError(f"cannot assign {kind}s before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"a {kind}'s name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {kind}'s name can't be empty or contain '.', got {name!r}")
        if value is not None and not isinstance(value, expected):
            raise TypeError(
                f"cannot assign '{type(value).__name__}' as {kind} '{name}' "
                f"({expected.__name__} or None expected)"
            )
        if name not in attributes[registry]:
            if hasattr(type(self), name) or (not replace and hasattr(self, name)):
                raise KeyError(f"attribute '{name}' already exists")
            for holder in (attributes, *(attributes[other] for other in _REGISTRIES)):
                holder.pop(name, None)
            self._non_persistent_buffers_set.discard(name)
        if kind == "buffer":
            note_assignment(attributes[registry], name)
        attributes[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._store("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Only a persistent buffer is in `state_dict`."""
        self._store("_buffers", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._store("_modules", name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as `"encoder.layers.0"`."""
        module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name)
            if not isinstance(child, Module):
                raise AttributeError(f"`{name}` is not an nn.Module")
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, one must be there already."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        parent.add_module(name, module)

    def _get_member(self, registry: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = self.get_submodule(path).__dict__[registry]
        if members.get(name) is None:
            raise AttributeError(f"{type(self).__name__} has no {registry[1:-1]} `{target}`")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        return self._get_member("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        return self._get_member("_buffers", target)

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _named_tensors(
        self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, module in owners:
            for name, tensor in module.__dict__[registry].items():
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield _dotted(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Every parameter of the tree. A shared one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module of the tree, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    # Casts

    def _apply(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """Convert every tensor. Parameters keep their identity, since optimizers hold them."""
        for child in self.children():
            child._apply(convert)
        for parameter in self._parameters.values():
            if parameter is None:
                continue
            data = parameter.detach()
            converted = convert(data)
            if converted is not data:
                grad, parameter.grad = parameter.grad, None
                parameter.data = converted
                parameter.grad = None if grad is None else convert(grad.detach())
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = convert(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Cast floating and complex tensors, with the arguments of `Tensor.to`."""
        probe = gs.empty(0).to(*args, **kwargs)
        if not (probe.is_floating_point() or probe.is_complex()):
            raise TypeError(f"Module.to takes only floating or complex dtypes, not {probe.dtype}")
        return self._apply(
            lambda t: t.to(*args, **kwargs) if t.is_floating_point() or t.is_complex() else t
        )

    def _cast_floats(self, dtype: DTypeLike) -> Self:
        return self._apply(lambda t: t.to(dtype) if t.is_floating_point() else t)

    def half(self) -> Self:
        return self._cast_floats(gs.float16)

    def float(self) -> Self:
        return self._cast_floats(gs.float32)

    def double(self) -> Self:
        return self._cast_floats(gs.float64)

    def type(self, dst_type: DTypeLike) -> Self:
        """Cast every tensor, integer buffers included."""
        return self._apply(lambda t: t.type(dst_type))

    def cpu(self) -> Self:
        return self

    def cuda(self, device: DeviceLike = None) -> Self:
        return self.to("cuda")

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return new arguments."""
        return self._call_hooks.add("before", hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return a new output."""
        return self._call_hooks.add(
            "after", hook, prepend, with_kwargs=with_kwargs, always_call=always_call
        )

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` in backward. It may return a new `grad_output`."""
        return self._call_hooks.add("before backward", hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return a new `grad_input`."""
        return self._call_hooks.add("after backward", hook, prepend)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module's state is collected."""
        return self._state_hooks.add("before save", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)`, which may edit `state_dict`."""
        return self._state_hooks.add("after save", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata, strict, missing, unexpected, errors)`."""
        return self._state_hooks.add("before load", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)`, which may edit the two lists of keys."""
        return self._state_hooks.add("after load", hook)

    # State

    def state_dict(
        self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted name. They share the module's memory."""
        destination = OrderedDict() if destination is None else destination
        _state_dict.collect(self, destination, prefix, keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _state_dict.IncompatibleKeys:
        """Copy values in, or with `assign` adopt them. After an error nothing has been copied."""
        return _state_dict.load(self, state_dict, strict, assign)

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows between the parentheses, before the children."""
        return ""

    def _get_name(self) -> str:
        return builtins.type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        own, children = self.extra_repr().splitlines(), self._child_lines()
        if not children and len(own) <= 1:
            return f"{self._get_name()}({''.join(own)})"
        body = textwrap.indent("\n".join(own + children), "  ")
        return f"{self._get_name()}(\n{body}\n)"
