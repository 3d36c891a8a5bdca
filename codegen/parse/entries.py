"""YAML nodes to Entry records: the keys, and the rules that need no formula to be understood."""

from __future__ import annotations

import ast
import contextlib
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.diagnostics import Mistake, Report, counted, listing, nearest
from codegen.parse import facts
from codegen.parse.entry import Derivative, Entry
from codegen.parse.keys import (
    GRADIENT_NAMES,
    KEYS,
    KINDS,
    LAYOUTS,
    LOOSEST,
    PROMOTIONS,
    SOFT_KEYS,
    SWITCHES,
    VARIANTS,
)
from codegen.parse.reading import Mapping, Node, Sequence, Text
from codegen.parse.schema import Schema, parse_schema
from codegen.parse.syntax import Formula

DEFAULT_FAMILY = "operators"
_TRUTH = {"true": True, "false": False}


@dataclass(frozen=True)
class Document:
    imports: tuple[Text, ...]
    entries: tuple[Entry, ...]
    unreadable: tuple[str, ...]  # The names of entries whose schema has a mistake.


def read_entries(root: Node, report: Report) -> Document:
    imports: tuple[Text, ...] = ()
    families: list[tuple[str, Node]] = [(DEFAULT_FAMILY, root)]
    if isinstance(root, Mapping):
        families = []
        taken: set[str] = set()
        for key, value in root.pairs:
            with report:
                if key.value == "imports":
                    imports = _texts(value, "imports")
                else:
                    families.append((_family(key, value, taken), value))
    entries, unreadable = [], []
    for family, node in families:
        if not isinstance(node, Sequence):
            if not isinstance(node, Text) or node.value:
                hint = "start each entry with `- name: f(Tensor self) -> Tensor`"
                report.add(node.span, "expected a list of entries", hint)
            continue
        for item in node.items:
            entry = None
            with report:
                entry = read_entry(family, item, report)
                entries.append(entry)
            if entry is None and isinstance(item, Mapping):
                names = [
                    v.value for k, v in item.pairs if k.value == "name" and isinstance(v, Text)
                ]
                unreadable += re.findall(r"^\w+", "".join(names))
    return Document(imports, tuple(entries), tuple(unreadable))


def read_entry(family: str, node: Node, report: Report) -> Entry:
    return _EntryReader(family, node, report).read()


def _family(key: Text, value: Node, taken: set[str]) -> str:
    name = key.value
    if name == "name" and isinstance(value, Text):
        raise Mistake(key.span, "an entry must be an item of a list", "write `- name:`")
    if isinstance(value, Sequence) and value.items and name.startswith("import"):
        if all(isinstance(item, Text) for item in value.items):
            raise Mistake(key.span, f"unknown key `{name}`", "did you mean `imports`?")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name) or keyword.iskeyword(name):
        hint = "a family becomes a module: use letters, digits and `_`, and no Python keyword"
        raise Mistake(key.span, f"`{name}` cannot name a family", hint)
    if name.lower() in taken:
        hint = "some file systems would take the two modules for one; rename it"
        raise Mistake(key.span, f"the family `{name}` differs from another only in case", hint)
    taken.add(name.lower())
    return name


def _text(node: Node, key: str) -> Text:
    if isinstance(node, Sequence) and node.written is not None:
        return Text(node.span, node.written)  # A Python list, which YAML took for its own.
    if not isinstance(node, Text):
        hint = "put it in quotes, or start a block with `|`"
        raise Mistake(node.span, f"`{key}` must be text, and YAML reads a collection here", hint)
    return node


def _texts(node: Node, key: str) -> tuple[Text, ...]:
    items = node.items if isinstance(node, Sequence) else (node,)
    return tuple(
        _text(item, key) for item in items if not isinstance(item, Text) or item.value or item.style
    )


def _choices(node: Node, key: str, known: tuple[str, ...]) -> Iterator[str]:
    for text in _texts(node, key):
        for word in re.finditer(r"[^\s,]+", text.value):
            if word[0] not in known:
                hint = nearest(word[0], known, f"`{key}` takes {listing(known)}")
                raise Mistake(text.at(*word.span()), f"unknown {key.rstrip('s')} `{word[0]}`", hint)
            yield word[0]


def _truth(text: Text, key: str) -> bool:
    if text.value.lower() not in _TRUTH:
        message = f"`{key}` takes booleans, not `{text.value}`"
        raise Mistake(text.whole, message, "write `true` or `false`")
    return _TRUTH[text.value.lower()]


class _EntryReader:
    def __init__(self, family: str, node: Node, report: Report) -> None:
        if not isinstance(node, Mapping):
            raise Mistake(
                node.span, "an entry must have keys", "write `- name: f(Tensor self) -> Tensor`"
            )
        self.family, self.report = family, report
        self.keys = {key.value: key for key, _ in node.pairs}
        self.values = {key.value: value for key, value in node.pairs}
        if "name" not in self.values:
            first = next(iter(self.keys.values()), node)
            hint = "add `name: f(Tensor self) -> Tensor`"
            raise Mistake(first.span, "this entry has no `name`", hint)
        self.name = _text(self.values["name"], "name")
        self.schema: Schema = parse_schema(self.name)
        self.tensors = [argument.name for argument in self.schema.tensors]
        self.known = [*KEYS, *(key for key in SOFT_KEYS if key not in self.tensors)]

    def node(self, key: str) -> Node | None:
        return self.values.get(key) if key in self.known else None

    def formula(self, key: str) -> Formula | None:
        node = self.node(key)
        return None if node is None else Formula(_text(node, key))

    def texts(self, key: str) -> tuple[Text, ...]:
        node = self.node(key)
        return () if node is None else _texts(node, key)

    def choices(self, key: str, known: tuple[str, ...]) -> tuple[str, ...]:
        node = self.node(key)
        with self.report:
            chosen = set(() if node is None else _choices(node, key, known))
            return tuple(choice for choice in known if choice in chosen)
        return ()

    def flag(self, key: str) -> bool:
        with self.report:
            return any(_truth(text, key) for text in self.texts(key))
        return False

    def tolerance(self) -> float:
        for text in self.texts("tolerance"):
            with contextlib.suppress(ValueError):
                if 0 < float(text.value) <= LOOSEST:
                    return float(text.value)
            hint = "differences of a rougher `forward` prove nothing; tighten it in `samples`"
            self.report.add(text.whole, f"`tolerance` is a number above 0, up to {LOOSEST}", hint)
        return 0.0

    def switch(self) -> str | None:
        words = self.choices("switch", SWITCHES)
        if len(words) > 1:
            self.report.add(self.keys["switch"].span, "`switch` takes one word", "keep one of them")
        return words[0] if words else None

    def layout(self, kind: tuple[str, ...]) -> tuple[str, ...]:
        """A rule for each output, where the entry states or implies any."""
        node, count = self.node("layout"), len(self.schema.outputs)
        if node is None:
            if "view" in kind or self.node("forward") is None:
                return ()
            return ("operands" if "pointwise" in kind else "rows",) * count
        with self.report:
            rules = tuple(_choices(node, "layout", LAYOUTS))
            if "view" in kind or len(rules) not in (1, count) or not count:
                hint = "give one rule, or one for each output; a view takes none"
                raise Mistake(self.texts("layout")[0].whole, "`layout` does not fit", hint)
            return rules * (count // len(rules))
        return ()

    def stated(self) -> facts.Stated:
        with self.report:
            where, combine = self.formula("where"), self.formula("combine")
            defined = facts.defined_by(where)
            return facts.Stated(
                facts.parse_axes(self.texts("axes"), self.schema, defined),
                where,
                facts.parse_dtypes(self.texts("dtype"), self.schema, defined),
                combine,
                facts.parse_combination(combine, self.schema) if combine else None,
                self.flag("fresh"),
            )
        return facts.Stated()

    def read(self) -> Entry:
        self.check_names()
        outputs = self.differentiable_outputs()
        kind, variants = self.choices("kind", KINDS), self.choices("variants", VARIANTS)
        is_complex, contiguous = self.flag("complex"), self.flag("contiguous")
        sharding, promote = None, None
        with self.report:
            sharding = next(
                (facts.parse_sharding(t, self.schema) for t in self.texts("sharding")), None
            )
        with self.report:
            promote = next(map(self.promotion, self.texts("promote")), None)
        self.check_forms(kind, variants)
        doc = self.formula("doc")
        return Entry(
            family=self.family,
            name=self.name,
            schema=self.schema,
            forward=self.formula("forward"),
            composite=self.formula("composite"),
            derivatives=self.derivatives(bool(outputs)),
            tangent=self.formula("result"),
            differentiable_outputs=outputs,
            kind=kind,
            complex=is_complex,
            variants=variants,
            aliases=tuple(map(self.alias, self.texts("aliases"))),
            promote=promote,
            copies=self.inputs_under("copies", ("Tensor",)),
            factors=self.inputs_under("factors", ("Tensor", "Tensor?", "Tensor[]")),
            contiguous=contiguous,
            locally_constant=self.constant_outputs(outputs),
            switch=self.switch(),
            layout=self.layout(kind),
            patch=self.formula("patch"),
            ufuncs=tuple(map(Formula, self.texts("ufunc"))),
            replaces=tuple(map(Formula, self.texts("replaces"))),
            sharding=sharding,
            facts=self.stated(),
            samples=self.texts("samples"),
            tolerance=self.tolerance(),
            verify_through=self.formula("verify_through"),
            doc=doc.text.value.strip() if doc else None,
            derived=self.derived(bool(outputs)),
        )

    def check_names(self) -> None:
        for item in (*self.schema.arguments, *self.schema.results):
            is_output = any(item is output for output in self.schema.results)
            is_key = item.is_tensor and not is_output and item.name in KEYS
            if item.name in GRADIENT_NAMES or is_key:
                use = "a key of every entry" if is_key else "a name that formulas use"
                message = f"`{item.name}` is reserved: it is {use}"
                self.report.add(
                    self.name.at(*item.place), message, f"rename it, to `{item.name}_` say"
                )
            elif is_output and (item.name.startswith("_") or keyword.iskeyword(item.name)):
                message = f"`{item.name}` cannot name an output"
                self.report.add(self.name.at(*item.place), message, "choose a plain name")

    def check_forms(self, kind: tuple[str, ...], variants: tuple[str, ...]) -> None:
        schema = self.schema
        has_self = schema.has_tensor_first
        span = self.keys.get("variants", self.name).span
        if {"method", "inplace"} & set(variants) and not has_self:
            hint = "put `Tensor self` first, or drop the variant"
            self.report.add(span, "this variant needs a Tensor as first argument", hint)
        if schema.is_in_place and not (has_self and schema.returns_one):
            message = f"`{schema.name}` ends in `_`, so it writes one result to its first argument"
            self.report.add(self.name.whole, message, "give it `Tensor self` first, or rename it")
        elif "inplace" in variants and not schema.returns_one:
            self.report.add(span, "`inplace` needs one output", "drop the variant")
        if "out" in variants and any(argument.name == "out" for argument in schema.arguments):
            self.report.add(span, "the `out` variant clashes with the argument `out`", "rename it")
        writes = schema.is_in_place or "view" in kind or {"inplace", "out"} & set(variants)
        if schema.has_objects and (writes or {"forward", "composite"} <= self.values.keys()):
            message = (
                "an entry with an `Object` has one of `forward` and `composite`, and new results"
            )
            self.report.add(self.name.whole, message, "drop the other, and any `view` or variant")
        if self.flag("contiguous") and ("view" in kind or "forward" not in self.values):
            message = "`contiguous` is for a `forward` that is no view"
            self.report.add(self.keys["contiguous"].span, message, "remove it")
        if (
            "view" in kind
            and "forward" in self.values
            and not (has_self and len(self.tensors) == 1)
        ):
            message = "a `view` has one Tensor input, which comes first"
            self.report.add(self.keys["kind"].span, message, "make this a composite of such a view")

    def alias(self, text: Text) -> str:
        if not re.fullmatch(r"[A-Za-z]\w*", text.value, re.ASCII) or keyword.iskeyword(text.value):
            raise Mistake(
                text.whole, f"`{text.value}` cannot name a function", "write a list of names"
            )
        return text.value

    def inputs_under(self, key: str, types: tuple[str, ...]) -> tuple[str, ...]:
        known = [argument.name for argument in self.schema.tensors if argument.type in types]
        for text in self.texts(key):
            if text.value not in known:
                hint = nearest(text.value, known, f"`{key}` takes a list of {listing(known)}")
                raise Mistake(text.whole, f"`{text.value}` is not an input of type `Tensor`", hint)
        return tuple(text.value for text in self.texts(key))

    def constant_outputs(self, differentiable: tuple[str, ...]) -> tuple[str, ...]:
        for text in self.texts("locally_constant"):
            if text.value not in self.schema.outputs or text.value in differentiable:
                message = f"`{text.value}` is not an output that has no derivative"
                hint = "name outputs that `output_differentiability` marks false"
                raise Mistake(text.whole, message, hint)
        return tuple(text.value for text in self.texts("locally_constant"))

    def promotion(self, text: Text) -> tuple[str, tuple[str, ...]]:
        rule, *names = re.findall(r"\w+", text.value) or [""]
        if rule not in PROMOTIONS:
            hint = nearest(rule, PROMOTIONS, f"`promote` takes {listing(PROMOTIONS)}")
            raise Mistake(text.whole, f"unknown promotion `{rule}`", hint)
        operands = [a.name for a in self.schema.arguments if a.is_tensor or a.base == "Scalar"]
        for name in names:
            if name not in operands:
                hint = nearest(name, operands, f"these are: {listing(operands)}")
                raise Mistake(text.whole, f"`{name}` is not a Tensor or Scalar argument", hint)
        return rule, tuple(names)

    def differentiable_outputs(self) -> tuple[str, ...]:
        key, schema = "output_differentiability", self.schema
        if key not in self.values:
            return schema.outputs
        with self.report:
            flags = [_truth(text, key) for text in self.texts(key)]
            if len(flags) != len(outputs := schema.named_results):
                given, needed = counted(len(flags), "value"), counted(len(outputs), "output")
                message = f"`{key}` has {given}, and `{schema.name}` has {needed}"
                example = ", ".join(["true", *["false"] * (len(outputs) - 1)])
                hint = f"give one for each output, as in `[{example}]`"
                raise Mistake(self.keys[key].span, message, hint)
            if any(flags[at] for at in schema.objects.values()):
                raise Mistake(self.keys[key].span, "an `Object` has no derivative", "write `false`")
            return tuple(name for name, flag in zip(outputs, flags, strict=True) if flag)
        return schema.outputs

    def derivatives(self, has_outputs: bool) -> tuple[Derivative, ...]:
        found: list[Derivative] = []
        covered: dict[str, Text] = {}  # The key that gives each input its derivative.
        mistakes = len(self.report.diagnostics)
        for key in (key for name, key in self.keys.items() if name not in self.known):
            with self.report:
                inputs = self.inputs_of(key, covered)
                formula = Formula(_text(self.values[key.value], key.value))
                if formula.text.value.strip() == "non_differentiable":
                    continue
                if not has_outputs:
                    message = f"`{key.value}` has a formula, but no output is differentiable"
                    hint = "remove it, or mend `output_differentiability`"
                    raise Mistake(key.span, message, hint)
                found.append(Derivative(inputs, key, formula, _refusal(formula)))
        is_composite = "composite" in self.values
        if is_composite and covered and "forward" not in self.values:
            message = "a `composite` alone is differentiated through its parts"
            first = next(iter(covered.values()))
            self.report.add(first.span, message, "remove this formula, or add a `forward`")
            return ()
        # That no gradient goes into an Object is for the author to say.
        is_unsaid = not self.schema.outputs and "output_differentiability" not in self.values
        if self.flag("derive"):
            return tuple(found)
        if (has_outputs or is_unsaid) and (covered or not is_composite):
            self.check_covered(covered, [d.hint for d in self.report.diagnostics[mistakes:]])
        return tuple(sorted(found, key=lambda d: self.tensors.index(d.inputs[0])))

    def derived(self, has_outputs: bool) -> tuple[Text, tuple[str, ...]] | None:
        if not self.flag("derive"):
            return None
        said = {k: v for k, v in self.values.items() if k not in self.known or k == "result"}
        inputs = tuple(x for x in self.tensors if x not in re.findall(r"\w+", " ".join(said)))
        is_alone = all(
            getattr(v, "value", "").strip() == "non_differentiable" for v in said.values()
        )
        if "forward" not in self.values or "composite" in self.values or not is_alone:
            message, hint = (
                "`derive` goes with a `forward`, and with no formula",
                "keep one of them",
            )
        elif not (inputs and has_outputs):
            message, hint = "there is nothing to derive", "remove this key"
        else:
            return self.keys["derive"], inputs
        self.report.add(self.keys["derive"].whole, message, hint)
        return None

    def check_covered(self, covered: dict[str, Text], hints: list[str]) -> None:
        """A misspelt key has been reported already, with its likely meaning among the `hints`."""
        for argument in self.schema.tensors:
            name = argument.name
            if name not in (*covered, *KEYS) and f"did you mean `{name}`?" not in hints:
                self.report.add(
                    self.name.at(*argument.place),
                    f"the Tensor input `{name}` has no derivative",
                    f'add `{name}:` with a formula, `non_differentiable` or `not_implemented("why")`',
                )

    def inputs_of(self, key: Text, covered: dict[str, Text]) -> tuple[str, ...]:
        inputs, mistakes = [], []
        for word in re.finditer(r"[^\s,]+|^[\s,]*\Z", key.value):
            name = word[0]
            if name in self.tensors and name not in covered:
                covered[name] = key
                inputs.append(name)
            else:
                mistakes.append(Mistake(key.at(*word.span()), *self.why_no_input(name, covered)))
        if mistakes:
            raise mistakes[0]
        return tuple(inputs)

    def why_no_input(self, name: str, covered: dict[str, Text]) -> tuple[str, str]:
        """The message and the hint for a name that cannot take a derivative."""
        types = {argument.name: argument.type for argument in self.schema.arguments}
        if name in covered:
            hint = f"its first is on line {covered[name].span.line + 1}; keep one"
            return f"the input `{name}` is given two derivatives", hint
        if name in types:
            message = f"`{name}` is a `{types[name]}`, and only Tensor inputs have derivatives"
            return message, "remove this formula, or declare it as a `Tensor`"
        if name in self.schema.outputs:
            hint = "a forward-mode formula goes under `result`"
            return f"`{name}` is an output, and not a Tensor input", hint
        otherwise = f"the Tensor inputs are {listing(self.tensors)}, and the keys {listing(KEYS)}"
        hint = nearest(name, (*self.tensors, *self.known), otherwise)
        return f"`{name}` is neither a key nor a Tensor input", hint


def _refusal(formula: Formula) -> str | None:
    if not formula.text.value.lstrip().startswith("not_implemented"):
        return None
    match formula.expression:
        case ast.Call(ast.Name("not_implemented"), [ast.Constant(str(reason))], []):
            return reason
    hint = 'write `not_implemented("why")`'
    raise Mistake(formula.text.whole, "`not_implemented` takes a reason, and stands alone", hint)
