"""A picture of the backward graph, as DOT or Mermaid."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from gradsmith.autograd._sizes import readable_bytes, saved_arrays
from runtime.errors import BadType, BadValue, describe
from runtime.graph.nodes import AccumulateGrad, Node, producer
from runtime.tensor import Tensor

_COLOURS = {
    "leaf": "#cfe3f7",
    "node": "#f0f0f0",
    "saver": "#fde7c2",
    "output": "#cdebcf",
    "omitted": "#ffffff",
}


class _Shape(NamedTuple):
    kind: str
    lines: list[str]


class _Arrow(NamedTuple):
    source: int
    target: int
    label: str


class Picture:
    """The graph behind some tensors. Arrows follow the forward pass."""

    def __init__(self, shapes: list[_Shape], arrows: list[_Arrow]) -> None:
        self._shapes, self._arrows = shapes, arrows

    @property
    def dot(self) -> str:
        """The source for Graphviz."""
        lines = [
            "digraph backward {",
            '  node [shape=box, style="filled,rounded", fontname="Helvetica", fontsize=10];',
            '  edge [fontname="Helvetica", fontsize=9, arrowsize=0.7];',
            "  ranksep=0.3;",
        ]
        for index, shape in enumerate(self._shapes):
            label = "\\n".join(map(_dot_text, shape.lines))
            lines.append(f'  n{index} [label="{label}", fillcolor="{_COLOURS[shape.kind]}"];')
        for source, target, label in self._arrows:
            options = f' [label=" {_dot_text(label)}"]' if label else ""
            lines.append(f"  n{source} -> n{target}{options};")
        return "\n".join([*lines, "}", ""])

    @property
    def mermaid(self) -> str:
        """The source for Mermaid, which GitHub shows in Markdown."""
        lines = ["flowchart TD"]
        for index, shape in enumerate(self._shapes):
            label = "<br/>".join(map(_mermaid_text, shape.lines))
            lines.append(f'  n{index}("{label}"):::{shape.kind}')
        for source, target, label in self._arrows:
            text = f'|"{_mermaid_text(label)}"|' if label else ""
            lines.append(f"  n{source} -->{text} n{target}")
        lines += [f"  classDef {kind} fill:{fill},color:#000" for kind, fill in _COLOURS.items()]
        return "\n".join([*lines, ""])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.dot` or `.mmd`, or `.svg`, `.png` or `.pdf` if Graphviz is installed."""
        suffix = Path(path).suffix.lower()
        if suffix in (".dot", ".gv", ".mmd"):
            data = (self.mermaid if suffix == ".mmd" else self.dot).encode()
        elif suffix in (".svg", ".png", ".pdf"):
            data = self._rendered(suffix[1:])
        else:
            raise BadValue(f"cannot save a graph as {suffix!r}; use .dot, .mmd, .svg, .png or .pdf")
        Path(path).write_bytes(data)

    def _rendered(self, format: str) -> bytes:
        program = shutil.which("dot")
        if program is None:
            raise RuntimeError("rendering needs Graphviz, whose `dot` is not on the PATH")
        run = subprocess.run([program, f"-T{format}"], input=self.dot.encode(), capture_output=True)
        if run.returncode:
            raise RuntimeError(f"dot failed: {run.stderr.decode(errors='replace').strip()}")
        return run.stdout

    def _repr_svg_(self) -> str | None:
        return self._rendered("svg").decode() if shutil.which("dot") else None

    def __repr__(self) -> str:
        return self.dot


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _dot_text(text: str) -> str:
    return _printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _mermaid_text(text: str) -> str:
    return "".join(c if c.isalnum() or c in " .,[]" else f"#{ord(c)};" for c in _printable(text))


def draw(
    outputs: Tensor | Iterable[Tensor],
    names: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = (),
    *,
    max_nodes: int = 300,
) -> Picture:
    """The graph behind `outputs`, with each node's shape and what it has saved.

    `names` labels tensors, as `model.named_parameters()` does. A graph of more than `max_nodes`
    nodes is cut off furthest from the outputs, and the picture says so.
    """
    roots = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    named = dict(names)
    for tensor in (*roots, *named.values()):
        if not isinstance(tensor, Tensor):
            raise BadType(f"draw: expected tensors, got {describe(tensor)}")
    edges = [root._edge for root in roots if isinstance(root, Tensor) and root._edge is not None]
    if not edges or max_nodes < 1:
        raise BadValue(
            "draw: there is nothing to draw, since no output requires grad"
            if not edges
            else "draw: max_nodes must be at least 1"
        )
    labels = {tensor._edge: str(name) for name, tensor in named.items() if tensor._edge is not None}
    nodes = list(dict.fromkeys(producer(edge)[0] for edge in edges))
    index = {node: at for at, node in enumerate(nodes)}
    links: list[tuple[Node, int]] = []
    for at, node in enumerate(nodes):  # The list grows as it is walked, breadth first.
        for edge in filter(None, node.edges):
            source = producer(edge)[0]
            if source not in index and len(nodes) < max_nodes:
                index[source] = len(nodes)
                nodes.append(source)
            links.append((edge, at))
    shapes = [_shape_of(node, labels.get(node)) for node in nodes]
    if any(producer(edge)[0] not in index for edge, _ in links):
        shapes.append(_Shape("omitted", ["earlier nodes,", f"beyond max_nodes={max_nodes}"]))
    for edge in edges:
        links.append((edge, len(shapes)))
        shapes.append(_Shape("output", [labels.get(edge, "output"), _like(edge)]))
    arrows = []
    for edge, target in links:
        source, output = producer(edge)
        name = source.outputs[output] if len(source.outputs) > 1 else output
        label = "" if source is edge else f"{labels.get(edge, name)}: {_like(edge)}"
        arrows.append(_Arrow(index.get(source, len(nodes)), target, label))
    return Picture(shapes, arrows)


def _like(value: Node) -> str:
    return f"{value.dtype}{list(value.shape)}"


def _shape_of(node: Node, label: str | None) -> _Shape:
    if isinstance(node, AccumulateGrad):
        return _Shape("leaf", [label or "leaf", _like(node)])
    lines = [node.name() if label is None else f"{label} = {node.name()}"]
    if node.shape is not None:
        lines.append(_like(node))
    if node.saved is None:
        return _Shape("node", [*lines, "saved values freed"])
    kept = saved_arrays(node)
    for name, arrays in kept.items():
        lines.append(f"saves {name}: {readable_bytes(sum(array.nbytes for array in arrays))}")
    return _Shape("saver" if kept else "node", lines)
