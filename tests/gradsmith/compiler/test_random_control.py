"""Random programs of branches, loops, jumps, views and writes mean the same when they are compiled."""

import os
import random
import runpy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith._compiler.control import advice

SEEDS = range(*map(int, os.environ.get("GRADSMITH_TEST_SEEDS", "8").split()))
# An alias may forbid a write, and a tensor's gradient may be None on some ways.
EXCUSES = "made an alias", "a list", "gets a gradient", "different kinds of result"


class Writer:
    """`a` and `b` are scalars, `u`, `v` and `r` vectors, `w` is a view of `u` and `m` a matrix.

    `n` is a count, `box.p` a scalar and `seen` a list of scalars.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops, self.counters = 0, []
        self.has_aliases = seed % 4 == 1

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def integer(self):
        """It may be anything, and so may be the end of a slice or a range."""
        name = self.pick(*self.counters * 3, "n", "int(3 * sin(x[3]))")
        return self.pick(name, name, f"{name} - 2", f"1 - {name}", f"2 * {name}", f"{name} // 2")

    def index(self):
        return self.pick("0", "-1", *[lambda: f"({self.integer()}) % 4{self.pick('', ' - 4')}"] * 3)

    def part(self):
        one, other = self.integer(), self.integer()
        return self.pick(f":{one}", f"{one}:", f"{one}:{other}", f"{one}::2", f"{one}:{other}:-1")

    def vector(self):
        return self.pick(
            "u", "v", "r", lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]"
        )

    def scalar(self):
        return self.pick(
            *("a", "b", "w[1]", "box.p", "(a * v).mean()", "x[1]", "seen[-1]"),
            lambda: f"{self.vector()}[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
            lambda: f"{self.vector()}[{self.part()}].sum()",
            lambda: "(u[{0}] @ {1}[{0}])".format(self.part(), self.vector()),
            lambda: f"sin(v[u > {self.pick('a', '0.2')}]).sum()",
        )

    def test(self):
        def simple():
            return f"{self.scalar()} {self.pick('<', '>')} {self.pick('0.1', '0.4', '-0.3')}"

        return self.pick(
            *[simple] * 4,
            lambda: f"{simple()} {self.pick('and', 'or')} {simple()}",
            lambda: f"not {simple()}",
            "-0.5 < a < 0.5",
            lambda: f"({self.integer()}) % 2",
            lambda: f"{self.integer()} > 1",
        )

    def simple(self):
        name, scalar, vector = self.pick("a", "b", "box.p"), self.scalar, self.vector
        aliases = [
            lambda: f"{self.pick('v', 'r')} = {self.pick('u', 'v', 'r', 'x', vector)}",
            "v, r = r, v",
            lambda: f"kept.append({vector()})",
        ]
        return self.pick(
            lambda: f"{name} = sin({scalar()} + 2 * {scalar()})",
            lambda: f"{name} = sin({scalar()}) if {self.test()} else cos({scalar()})",
            lambda: f"a, b = cos(b), sin({scalar()} - n)",
            lambda: f"{self.pick('v', 'r')} = sin(v + {vector()} * {scalar()})",
            lambda: f"{vector()}[{self.index()}] = cos({scalar()})",
            lambda: f"m[{self.index()}, {self.part()}] *= cos({scalar()})",
            lambda: "{1}[{0}] += sin({2}[{0}])".format(self.part(), vector(), vector()),
            lambda: f"m[{self.index()}] = sin({vector()} * {scalar()})",
            lambda: f"w *= cos({scalar()})",
            lambda: f"u[v > a] = cos({scalar()})",
            lambda: f"seen.append(sin({scalar()}))",
            lambda: f"kept.append(cos({vector()}))",
            lambda: f"{name} = sin(a + sum(u[j % 4] * j for j in range({self.integer()})))",
            "n += 1",
            *aliases * 2 * self.has_aliases,
        )

    def block(self, depth, in_loop):
        count = self.random.randint(1, 2) + (depth == 0)
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def inner(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth + 1, in_loop)]

    def loop(self, depth):
        self.loops += 1
        step = f"k{self.loops}"
        bounds = self.pick("1, 5", "5, -2, -2", "4", self.integer, lambda: f"{self.integer()}, 3")
        lines = self.pick(
            *[[f"for {step} in range({bounds}):", f"    a = sin(a + {step})"]] * 3,
            [f"for {step}, row in enumerate(m):", f"    row[{step}] = sin(row.sum())"],
            [f"for {step}, e in zip(reversed(range(5)), u):", "    b = cos(b + e)"],
            [f"{step} = 0", f"while {step} < 3 and ({self.test()}):", f"    {step} += 1"],
        )
        self.counters.append(step)
        lines = [*lines, *self.inner(depth, True)]
        self.counters.pop()
        return lines

    def statement(self, depth, in_loop):
        nested = ["if", "loop", "loop"] * (2 - depth)
        kind = self.pick(*["simple"] * 3, *nested, *["jump"] * (depth > 0))
        if kind == "simple":
            return [self.simple()]
        if kind == "jump":
            jump = self.pick(f"return b * {self.scalar()}", *["break", "continue"] * 2 * in_loop)
            return [self.simple(), f"if {self.test()}:", f"    {jump}"]
        if kind == "if":
            lines = [f"if {self.test()}:", *self.inner(depth, in_loop)]
        else:
            lines = self.loop(depth)
        return lines + (["else:", *self.inner(depth, in_loop)] if self.pick(0, 0, 0, 1) else [])

    def module(self, library):
        body = [
            "a, b, n, box = sin(x[0] - 1), cos(2 * x[1]), 0, SimpleNamespace(p=x[2] * 1)",
            "u, v, r, m = x * 1.5, sin(x), cos(x), x[:, None] * cos(x)",
            "w, seen, kept = u[1:], [a * b], [x * 2]",
            *self.block(0, False),
            "lists = sin(stack(seen)).sum() + len(seen) * cos(stack(kept))[:, 1].sum()",
            "return a * b + (u * v + r).sum() + n * w[0] + sin(m).sum() + box.p + lists",
        ]
        head = f"from types import SimpleNamespace\nfrom {library} import cos, sin, stack\n"
        return f"{head}\ndef function(x):\n" + "".join(f"    {line}\n" for line in body)


def outcome(function, point, library):
    """The value, the gradient and what has become of the argument."""
    x = np.array(point) if library == "numpy" else gs.tensor(point, dtype=gs.float64)

    def loss(leaf):
        argument = leaf * 1.0
        return function(argument) + (argument * argument).sum()

    with gs.autograd.graph.allow_mutation_on_saved_tensors():
        value, grad = gs.func.value_and_grad(loss)(x)
    return [value.item(), *grad.tolist()]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_eager(seed, tmp_path, monkeypatch):
    if seed % 5:  # Every `for` is then too long to unroll.
        monkeypatch.setattr(advice, "_SMALL", 0)
    causes, blame = [], advice.Advice.blame

    def noted(self, code, refusal, inner):
        causes.append(refusal.__cause__)
        blame(self, code, refusal, inner)

    monkeypatch.setattr(advice.Advice, "blame", noted)
    library = "gradsmith" if seed % 7 == 2 else "numpy"
    (tmp_path / "program.py").write_text(source := Writer(seed).module(library))
    function = runpy.run_path(str(tmp_path / "program.py"))["function"]
    backend = os.environ.get("GRADSMITH_TEST_BACKEND", "c" if seed % 6 == 0 else "numpy")
    compiled = gs.compile(function, backend=backend)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for point in np.random.default_rng(seed).normal(size=(4, 4)).tolist():
            found, expected = (outcome(f, point, library) for f in (compiled, function))
            assert_allclose(found, expected, 1e-8, 1e-11, err_msg=source)
    for reason in (str(warning.message) for warning in caught):
        assert any(excuse in reason for excuse in EXCUSES), f"{reason}\n{source}"
    # A fault in tracing a loop would otherwise show only as slowness.
    assert all(
        cause is None or isinstance(cause, NameError) or "take a step" in str(cause)
        for cause in causes
    ), source
