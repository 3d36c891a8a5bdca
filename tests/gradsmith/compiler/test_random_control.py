"""Random programs of branches, loops, jumps, views and writes mean the same when they are compiled."""

import os
import random
import re
import runpy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith._compiler.control import advice

SEEDS = range(*map(int, os.environ.get("GRADSMITH_TEST_SEEDS", "14").split()))


class Writer:
    """`a` and `b` are scalars, `u` and `v` vectors, `w` is a view of `u`, and `n` is a count."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def scalar(self):
        return self.pick("a", "b", "u[0]", "v[2]", "w[1]", "u.sum()", "(a * v).mean()", "x[1]")

    def test(self):
        def simple():
            return f"{self.scalar()} {self.pick('<', '>')} {self.pick('0.1', '0.4', '-0.3')}"

        return self.pick(
            *[simple] * 4,
            lambda: f"{simple()} {self.pick('and', 'or')} {simple()}",
            lambda: f"not {simple()}",
            "-0.5 < a < 0.5",
            "n % 2",
            "n > 1",
        )

    def simple(self):
        name, scalar = self.pick("a", "b"), self.scalar
        return self.pick(
            lambda: f"{name} = sin({scalar()} + 2 * {scalar()})",
            lambda: f"{name} = {scalar()} * cos({scalar()})",
            lambda: f"{name} = sin({scalar()}) if {self.test()} else cos({scalar()})",
            lambda: f"a, b = cos(b), sin({scalar()} - n)",
            lambda: f"v = sin(v + u * {scalar()})",
            lambda: f"u[{self.pick(0, 1, 2)}] = cos({scalar()})",
            lambda: f"w *= cos({scalar()})",
            lambda: f"u += sin(v * {scalar()})",
            lambda: self.pick("v = u", "v[0] = sin(a)", "v = v * 0.5", "v = x", "v = cos(u)"),
            "n += 1",
        )

    def block(self, depth, in_loop):
        count = self.random.randint(1, 2) + (depth == 0) * 2
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def inner(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth + 1, in_loop)]

    def statement(self, depth, in_loop):
        kind = self.pick("simple", *(["if", "if", "while", "for"] if depth < 2 else []), "jump")
        if kind == "jump" and (depth or self.pick(True, False)):
            jump = self.pick(f"return b * {self.scalar()}", *["break", "continue"] * in_loop)
            return [self.simple(), f"if {self.test()}:", f"    {jump}"]
        if kind == "if":
            lines = [f"if {self.test()}:", *self.inner(depth, in_loop)]
        elif kind in ("while", "for"):
            self.loops += 1
            step = f"k{self.loops}"
            bounds = self.pick("1, 4", "5, 1, -1", "int(3 * cos(x[2]))", "n, 3")
            lines = [f"for {step} in range({bounds}):", f"    a = sin(a + {step})"]
            if kind == "while":
                lines = [
                    f"{step} = 0",
                    f"while {step} < 3 and ({self.test()}):",
                    f"    {step} += 1",
                ]
            lines += self.inner(depth, True)
        else:
            return [self.simple()]
        return lines + (["else:", *self.inner(depth, in_loop)] if self.pick(0, 0, 1) else [])

    def module(self, library):
        start = ["a, b, n = sin(x[0]), cos(x[1]), 0", "u, v = x * 1.5, sin(x)", "w = u[1:]"]
        body = [*start, *self.block(0, False), "return a * b + (u * v).sum() + n * w[0]"]
        head = f"from {library} import cos, sin\n\ndef function(x):\n"
        return head + "".join(f"    {line}\n" for line in body)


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
    if seed % 2:  # Every `for` is then too long to unroll.
        monkeypatch.setattr(advice, "_SMALL", 0)
    library = "gradsmith" if seed % 3 == 2 else "numpy"
    (tmp_path / "program.py").write_text(source := Writer(seed).module(library))
    function = runpy.run_path(str(tmp_path / "program.py"))["function"]
    compiled = gs.compile(function, backend="c" if seed % 12 == 0 else "numpy")
    points = np.random.default_rng(seed).normal(size=(6, 3)).tolist()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for point in points:
            expected = outcome(function, point, library)
            assert_allclose(
                outcome(compiled, point, library), expected, 1e-9, 1e-12, err_msg=source
            )
    # An alias may forbid a write, and a tensor's gradient may be None on some ways.
    excuses = ["made an alias", "carries a view"] * bool(re.search(r"v = [ux]\n|v\[0\] =", source))
    excuses += ["gets a gradient"] * (library == "gradsmith")
    for reason in (str(warning.message) for warning in caught):
        assert any(excuse in reason for excuse in excuses), reason + source
    assert caught or len(compiled.used) == 1
