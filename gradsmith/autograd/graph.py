"""The backward graph: its nodes, what they save, and a picture of it."""

from gradsmith.autograd._picture import Picture, draw
from runtime.dispatch.saved import allow_mutation_on_saved_tensors, saved_tensors_hooks
from runtime.graph.nodes import Node, RemovableHandle

__all__ = [
    "Node",
    "Picture",
    "RemovableHandle",
    "allow_mutation_on_saved_tensors",
    "draw",
    "saved_tensors_hooks",
]
