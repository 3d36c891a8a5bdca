"""Files as people save them, files beyond the limits, and files that are only noise."""

import ast
import functools
import random
from pathlib import Path

import pytest

from codegen import TableError
from codegen.analyse import loading
from codegen.diagnostics import Mistake, Source, Span
from codegen.emit import rendering
from codegen.parse import reading
from codegen.parse.schema import parse_schema

CLEAN = """\
waves:
  - name: wave(Tensor self, Tensor amplitude, float rate=1.0) -> Tensor
    doc: Amplitude × sine.
    forward: amplitude * np.sin(rate * self)
    self: grad * amplitude * rate * cos(rate * self)
    amplitude: grad * sin(rate * self)
    kind: pointwise
  - name: twice(Tensor self) -> Tensor
    forward: 2 * self
    self: 2 * grad
    kind: pointwise
"""
FORMULA = "grad * amplitude * rate * cos(rate * self)"
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "document markers": f"%YAML 1.2\n---\n{CLEAN}...\n---\n".encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "anchor": CLEAN.replace("pointwise\n  -", "&k pointwise\n  -")
    .replace(": pointwise", ": *k")
    .encode(),
    "merge": CLEAN.replace("kind: pointwise\n  -", "<<: &k {kind: pointwise}\n  -")
    .replace("    kind: pointwise", "    <<: *k")
    .encode(),
    "quoted": CLEAN.replace(FORMULA, f'"{FORMULA}"').encode(),
    "folded": CLEAN.replace(
        FORMULA, ">\n      grad * amplitude\n      * rate*cos( rate * self )"
    ).encode(),
    "folded with indents": CLEAN.replace(
        FORMULA, ">-\n      grad * amplitude\n        * rate * cos(rate * self)"
    ).encode(),
    "literal": CLEAN.replace(
        FORMULA, f"|\n      # The chain rule.\n      return {FORMULA}"
    ).encode(),
    "spaced schema": CLEAN.replace("float rate=1.0) -> ", "\n      float  rate = 1 )->").encode(),
    "listed kind": CLEAN.replace("pointwise", "[pointwise]").encode(),
}


@functools.cache
def generated(data):
    return rendering.render(loading.load_bytes(data, "ops.yaml", Path(), is_built_in=False))


@pytest.mark.parametrize("form", SAVED)
def test_however_a_table_is_saved_it_gives_the_same_pack(form):
    assert generated(SAVED[form]) == generated(CLEAN.encode())


BOMB = "a: &a0 [x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30)
)
REFUSED = {
    "ops.yaml:3:20: error: unknown encoding: the byte 0xD7 is not valid UTF-8": CLEAN.encode(
        "cp1252"
    ),
    "ops.yaml:3:20: error: the control character U+0007": CLEAN.replace("×", "\a").encode(),
    "size is over the limit": b"#" * (reading.MAX_BYTES + 1),
    "nesting is deeper than the limit": b"[" * 100 + b"]" * 100,
    "nesting": b"[" * 100_000,
    "alias expansion is over the limit": BOMB.encode(),
    "has no anchor": b"- &a [*a]",
    "YAML tag": b"- !!python/object/apply:os.getcwd []",
    "nesting is over the limit": CLEAN.replace("2 * grad", " + ".join(["grad"] * 500)).encode(),
    "too many nested": CLEAN.replace("2 * grad", "(" * 500 + "grad" + ")" * 500).encode(),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(words):
    with pytest.raises(TableError) as caught:
        generated(REFUSED[words])
    assert words in str(caught.value)


def test_the_longest_sum_within_the_limits_generates():
    table = CLEAN.replace("2 * grad", " + ".join(["grad"] * 95))
    assert generated(table.encode())["waves.py"].count("+ grad") >= 94


def schema_of(text):
    return parse_schema(reading.Text(Span(Source("ops.yaml", (text,)), 0, 0), text))


def test_every_built_in_schema_prints_back_to_itself():
    for entry in loading._declarations().entries:
        assert schema_of(str(entry.schema)) == entry.schema


SCHEMA_WORDS = (
    "f . ( ) , * -> = ? [] [2] Tensor int float str x y None 1 -1e999 'a' \" [1,2] (a!) 1j".split()
)


def test_any_schema_parses_or_is_a_mistake():
    rng = random.Random(0)

    def word():
        if rng.random() < 0.7:
            return rng.choice(SCHEMA_WORDS)
        reach = rng.choice([0x80, 0x800, 0xD800])
        return "".join(chr(rng.randrange(reach)) for _ in range(rng.randrange(4)))

    for _ in range(2000):
        words = " ".join(word() for _ in range(rng.randrange(9)))
        try:
            schema = schema_of(f"f(Tensor self, {words}) -> Tensor".replace("\n", " "))
        except Mistake as mistake:
            assert str(mistake.diagnostic).startswith("ops.yaml:1:")
        else:
            assert schema_of(str(schema)) == schema


ATOMS = "grad grads grads[0] grads[1] self xs w dim result a grad_input_mask np math None 2 0.5 1j 'a' ... [] () {} self_t cos len".split()
SHAPES = [
    *(
        "{} + {}",
        "{} * {}",
        "{} @ {}",
        "-{}",
        "not {}",
        "{} < {}",
        "{} is None",
        "{} and {}",
        "({}, {})",
        "[{}, *{}]",
        "{}[{}]",
        "{}[{}:]",
    ),
    *(
        "{} if {} else {}",
        "[{} for a in {}]",
        "[{} for a, dim in {} if {}]",
        "{{{}: {}}}",
        "f'{{{}}}'",
        "{}({})",
        "{}.shape",
        "{}.mH",
        "{}.values",
    ),
    *(
        "{}.sum({})",
        "{}.size({})",
        "{}.to({})",
        "{}.conj()",
        "{}.append({})",
        "{}.detach()",
        "cat({}, {})",
        "where({}, {}, {})",
        "max({}, {})",
        "zeros_like({})",
    ),
    *(
        "np.cos({})",
        "np.sort({})",
        "len({})",
        "len()",
        "zip({}, {})",
        "sum({})",
        "tuple()",
        "reshape(*{}, **{})",
        "conj(self={})",
        "TensorGeometry({})",
        "to_args_sizes({})",
    ),
]
STATEMENTS = [
    "a = {}",
    "a, dim = {}",
    "grad += {}",
    "a[0] = {}",
    "{}",
    "if {}:\n  a = {}",
    "if {}:\n  return {}",
    "for a in {}:\n  dim = {}",
    "*a = {}",
]


def test_any_formula_generates_valid_python_or_is_a_mistake():
    rng = random.Random(0)

    def filled(pattern, depth):
        return pattern.format(*(expression(depth - 1) for _ in range(4)))

    def expression(depth):
        if depth <= 0 or rng.random() < 0.35:
            return rng.choice(ATOMS[:9] if rng.random() < 0.8 else ATOMS)
        return f"({filled(rng.choice(SHAPES), depth)})"

    accepted = 0
    for _ in range(600):
        block = [filled(rng.choice(STATEMENTS), 2) for _ in range(rng.choice((0, 0, 1, 2)))]
        several, key = rng.random() < 0.3, rng.choice(["self", "self", "composite", "result"])
        incoming = "grads[0] * grads[1]" if several else "grad"
        factor = {"self": incoming, "result": "self_t", "composite": "self"}[key]
        formulas = {"forward": "self", "self": incoming, "xs": f"[{incoming}]", "w": incoming}
        formulas[key] = "\n".join([*block, f"return {factor} * {expression(2)}"])
        lines = [
            f"- name: f(Tensor self, Tensor[] xs, Tensor? w, int dim) -> {'(Tensor result, Tensor a)' if several else 'Tensor'}"
        ]
        lines += [f"  {k}: |\n    " + text.replace("\n", "\n    ") for k, text in formulas.items()]
        try:
            table = loading.load_bytes("\n".join(lines).encode(), "ops.yaml", Path(), False)
        except TableError as error:
            assert str(error).startswith("ops.yaml:")
            continue
        accepted += 1
        module = rendering.layout.ModuleLayout(table, rendering.Names(table))
        text = rendering.render_template("operator.py.j2", op=module.operator(table.operators[0]))
        compile(ast.parse(text), "pack", "exec")
    assert accepted > 50


@pytest.mark.parametrize(
    "before, space, words", [("```yaml\n", " ", "Markdown fence"), ("", "\xa0", "no-break space")]
)
def test_what_came_along_from_a_web_page_is_named(project, before, space, words):
    entry = f"- name: f(Tensor self) -> Tensor\n  forward:{space}2 * self\n  self: 2 * grad\n"
    project.write(before + entry)
    done = project.run("ops.yaml", "--out", "myops")
    assert done.status == 2
    assert words in done.err
