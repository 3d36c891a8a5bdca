"""Bytes to a tree of YAML nodes that know their place. Every scalar is read as text."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from codegen.diagnostics import InputError, Mistake, Report, Source, Span

MAX_BYTES = 8 << 20
MAX_DEPTH = 32
MAX_EXPANDED = 16 << 20  # Characters once aliases are expanded, with 16 more for each node.

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# What text that was copied from a page brings with it.
_PASTED = (
    ("\xa0", "a no-break space stands where YAML needs a plain one", "type the space again"),
    ("^```", "a Markdown fence is not part of a table", "remove this line"),
)
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_NOT_YAML = re.compile("[^\t\n\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Node:
    span: Span


@dataclass(frozen=True)
class Text(Node):
    value: str
    style: str = ""

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        """Where each character stands in the file, whatever quoting and folding did to it."""
        lines, line, column = self.span.source.lines, self.span.line, self.span.column
        if properties := re.match(r"(?:[&!]\S*\s*)+", lines[line][column:]):
            column += properties.end()
        if self.style in ("|", ">"):
            line, column = line + 1, 0
        elif self.style:
            column += 1
        places = []
        for character in self.value:
            if not character.isspace():
                for ahead in range(line, min(line + 8, len(lines))):
                    found = lines[ahead].find(character, column if ahead == line else 0)
                    if found >= 0:
                        line, column = ahead, found + 1
                        break
            places.append((min(line, len(lines) - 1), max(column - 1, 0)))
        return places

    def at(self, start: int, end: int | None = None) -> Span:
        """The place of `value[start:end]`, or of its first line."""
        if not self.value.strip():
            return self.span
        last = len(self.value) - 1
        line, column = self._places[min(start, last)]
        end_line, end_column = self._places[min(max(start, (end or start + 1) - 1), last)]
        length = end_column - column + 1 if end_line == line else len(self.span.source.lines[line])
        return Span(self.span.source, line, column, length)

    def is_on_one_line(self, start: int, end: int) -> bool:
        """Whether `value[start:end]` was written on one line, and not folded from several."""
        return self._places[start][0] == self._places[end - 1][0]

    @property
    def whole(self) -> Span:
        return self.at(len(self.value) - len(self.value.lstrip()), len(self.value.rstrip()))


@dataclass(frozen=True)
class Sequence(Node):
    items: tuple[Node, ...]
    written: str | None  # The text of a `[...]` list, which may have been meant as Python.


@dataclass(frozen=True)
class Mapping(Node):
    pairs: tuple[tuple[Text, Node], ...]


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read(data: bytes, name: str, report: Report) -> Node:
    """The one document in `data`."""
    text = _decode(data, name)
    source = Source(name, tuple(_LINE_BREAK.split(text)))
    if odd := _NOT_YAML.search(text):
        before = _LINE_BREAK.split(text[: odd.start()])
        raise Mistake(
            Span(source, len(before) - 1, len(before[-1])),
            f"the control character U+{ord(odd[0]):04X} cannot stand in a table",
            "remove it, and save the file as UTF-8 text",
        )
    try:
        documents = _Composer(source, report).documents(yaml.parse(text, _LOADER))
    except yaml.MarkedYAMLError as error:
        raise _explained(error, source) from None
    documents = [d for d in documents if not isinstance(d, Text) or d.value]
    if not documents:
        hint = "start with an entry such as `- name: f(Tensor self) -> Tensor`"
        raise Mistake(Span(source, 0, 0), "the table is empty", hint)
    if len(documents) > 1:
        hint = "a table is one document: remove the `---` before this"
        raise Mistake(documents[1].span, "a second YAML document starts here", hint)
    return documents[0]


def _decode(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        message = f"the file's size is over the limit of {MAX_BYTES >> 20} MiB"
        raise Mistake(Span(Source(name, ()), 0, 0), message, "split it into several packs")
    encoding = json.detect_encoding(data)  # YAML and JSON tell their encodings apart alike.
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace").split("\n")
        lines = tuple(data.decode(encoding, "replace").replace("\r", "").split("\n"))
        raise Mistake(
            Span(Source(name, lines), len(before) - 1, len(before[-1])),
            f"unknown encoding: the byte 0x{error.object[error.start]:02X} is not valid "
            f"{error.encoding.upper()}",
            "save the file as UTF-8",
        ) from None


def _explained(error: yaml.MarkedYAMLError, source: Source) -> Mistake:
    failed: Any = error.problem_mark
    mark, last = failed, len(source.lines) - 1
    is_unclosed = failed.line >= last or "flow" in str(error.context) or "key" in str(error.context)
    if error.context_mark is not None and is_unclosed:
        mark = error.context_mark  # Where it began says more than where the parser gave up.
    line = min(mark.line, last)
    for suspect in (min(failed.line, line + 1, last), line):
        if tab := re.match(r"[ -]*\t", source.lines[suspect]):
            span = Span(source, suspect, tab.end() - 1)
            return Mistake(span, "a tab is used for indentation", "YAML indents with spaces only")
    for suspect in (line, min(failed.line, last), max(line - 1, 0)):
        for pattern, message, hint in _PASTED:
            if found := re.search(pattern, source.lines[suspect]):
                return Mistake(Span(source, suspect, found.start()), message, hint)
    if ternary := re.search(r"\?(?= [^:]* : )", source.lines[line]):
        message = "`? :` is a C++ spelling, and formulas are Python"
        span = Span(source, line, ternary.start())
        return Mistake(span, message, "write `a if condition else b`")
    hint = (
        "check the indentation, and put a formula in quotes if it has `: ` in it or starts with "
        "one of `[ { * & ! % @ \" '`"
    )
    return Mistake(Span(source, line, mark.column), f"invalid YAML: {error.problem}", hint)


class _Composer:
    """Builds nodes from events without recursion, counting what aliases would expand to."""

    def __init__(self, source: Source, report: Report) -> None:
        self.source, self.report = source, report
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.size = 0

    def span(self, event: Any) -> Span:
        start, end = event.start_mark, event.end_mark
        line = min(start.line, len(self.source.lines) - 1)
        length = end.column - start.column if end.line == start.line else 1
        return Span(self.source, line, start.column, length)

    def documents(self, events: Any) -> list[Node]:
        stack: list[tuple[Any, list[Node], int]] = [(None, [], 0)]
        for event in events:
            before, start = self.size, event
            if getattr(event, "tag", None) not in (None, "!", "tag:yaml.org,2002:str"):
                hint = "if this is a formula, write `not` or `~` for `!`; otherwise remove the tag"
                raise Mistake(
                    self.span(event), f"the YAML tag `{event.tag}` means nothing here", hint
                )
            if isinstance(event, yaml.ScalarEvent):
                node: Node = Text(self.span(event), event.value, event.style or "")
                self.size += 16 + len(event.value)
            elif isinstance(event, yaml.AliasEvent):
                node = self.alias(event)
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > MAX_DEPTH:
                    message = f"nesting is deeper than the limit of {MAX_DEPTH} levels"
                    raise Mistake(self.span(event), message, "a table needs four")
                stack.append((event, [], before))
                self.size += 16
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                start, items, before = stack.pop()
                node = self.collection(start, event, items)
            else:
                continue
            if start.anchor and not isinstance(event, yaml.AliasEvent):
                self.anchors[start.anchor] = node, self.size - before
            stack[-1][1].append(node)
        return stack[0][1]

    def alias(self, event: Any) -> Node:
        if event.anchor not in self.anchors:
            hint = f"define `&{event.anchor}` before it, or quote the text if it is not an alias"
            raise Mistake(self.span(event), f"the alias `*{event.anchor}` has no anchor", hint)
        node, size = self.anchors[event.anchor]
        self.size += size
        if self.size > MAX_EXPANDED:
            message = f"alias expansion is over the limit of {MAX_EXPANDED >> 20} MiB"
            raise Mistake(self.span(event), message, "do not nest aliases within aliases")
        return node

    def collection(self, start: Any, end: Any, items: list[Node]) -> Node:
        span, first, last = self.span(start), start.start_mark, end.end_mark
        if isinstance(start, yaml.SequenceStartEvent):
            written = None
            if start.flow_style and first.line == last.line:
                written = self.source.lines[span.line][span.column : last.column]
            return Sequence(span, tuple(items), written)
        pairs: dict[str, tuple[Text, Node]] = {}
        merged: dict[str, tuple[Text, Node]] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key, Text):
                self.report.add(key.span, "a key must be text", "write `a, b:` for several inputs")
            elif key.value == "<<":
                for other in value.items if isinstance(value, Sequence) else (value,):
                    if not isinstance(other, Mapping):
                        raise Mistake(key.span, "`<<` merges mappings only", "write `<<: *name`")
                    merged |= {k.value: (k, v) for k, v in other.pairs if k.value not in merged}
            elif key.value in pairs:
                first = pairs[key.value][0].span.line + 1
                hint = (
                    f"it is first given on line {first}; remove one, or start a new entry with `-`"
                )
                self.report.add(key.span, f"duplicate key `{key.value}`", hint)
            else:
                pairs[key.value] = key, value
        return Mapping(span, tuple((merged | pairs).values()))
