"""The base of the backward classes that the generator writes."""

from __future__ import annotations

from types import FunctionType

from runtime.graph.nodes import Node


class Backward(Node):
    """A node whose bodies are plain functions, which take no `self` because formulas use that name.

    The keywords of a subclass are its traits, such as `forward_mode`, which `Node` describes. A
    subclass that names no `inputs` is given all the Tensor arguments of its operator.
    """

    __slots__ = ()

    def __init_subclass__(cls, **traits: str | bool) -> None:
        for name, value in traits.items():
            setattr(cls, name, value)
        for name in ("on_arrays", "on_tensors", "tangent"):
            if isinstance(body := vars(cls).get(name), FunctionType):
                setattr(cls, name, staticmethod(body))
