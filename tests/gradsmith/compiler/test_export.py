"""An export is a module to read, commit and run without gradsmith."""

import ast
import os
import subprocess
import sys

import black
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import gradsmith as gs

TIMES = np.array([0.0, 0.5, 2.0])


def decay(amplitude, rate):
    curve = amplitude * np.exp(-rate * TIMES)
    return np.sum(curve**2)


def loaded(source):
    module = {}
    exec(source, module)
    return module["value_and_grad"]


def imported(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def test_it_gives_the_gradient_that_calculus_does():
    value, (by_amplitude, by_rate) = loaded(gs.export(decay, 1.0, 1.0))(2.0, 0.3)
    squares = np.exp(-0.6 * TIMES)
    assert_allclose(value, 4 * squares.sum())
    assert_allclose([by_amplitude, by_rate], [4 * squares.sum(), -8 * TIMES @ squares])


def test_it_uses_the_users_names_and_quotes_each_line_twice():
    source = gs.export(decay, 1.0, 1.0)
    assert "def value_and_grad(amplitude, rate):" in source
    assert all(f"{name} = " in source for name in ("TIMES", "curve", "grad_curve", "grad_rate"))
    assert (
        source.partition("# Backward again")[0].count("# curve = amplitude * np.exp(-rate * TIMES)")
        == 2
    )
    assert source == black.format_str(source, mode=black.Mode(line_length=100))


def test_it_imports_and_defines_only_what_it_needs():
    source = gs.export(decay, 1.0, 1.0)
    assert imported(source) == {"numpy"}
    assert source.count("def ") == 2
    assert imported(gs.export(lambda x: special.erfc(x).sum(), TIMES)) == {"numpy", "scipy"}


def test_it_is_the_same_in_every_process(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import numpy as np, gradsmith as gs\n"
        "print(gs.export(lambda x: np.linalg.det(x) + np.logaddexp(x, 1).var(), np.eye(2)))\n"
    )
    texts = [
        subprocess.check_output(
            [sys.executable, script], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    assert texts[0] == texts[1]


def test_it_checks_shapes_and_dtypes():
    function = loaded(gs.export(lambda weights: weights.sum(), np.ones(3)))
    with pytest.raises(ValueError, match=r"weights must have shape \(3,\)"):
        function(np.ones(4))
    with pytest.raises(TypeError, match="weights must hold float64"):
        function(np.ones(3, complex))


def test_a_large_constant_becomes_a_named_argument():
    design = np.random.default_rng(0).normal(size=(5000, 2))
    source = gs.export(lambda beta: np.sum(design @ beta), np.ones(2))
    assert len(source) < 3000
    with pytest.raises(TypeError, match=r"pass design=, the float64\[5000, 2\] array"):
        loaded(source)(np.ones(2))
    assert_allclose(loaded(source)(np.ones(2), design=2 * design)[1][0], 2 * design.sum(0))


def test_a_part_of_a_large_array_is_taken_from_that_argument():
    data = np.random.default_rng(0).normal(size=(5000, 3))

    def loss(beta):
        return np.sum(beta @ data[:, 1:].T * data[::-1, 0] + data[:, 2:3].T)

    source = gs.export(loss, np.ones(2))
    assert "data[:, 1:].T" in source and len(source) < 3000
    value, (grad,) = loaded(source)(np.ones(2), data=2 * data)
    assert_allclose(grad, 4 * data[::-1, 0] @ data[:, 1:])
    assert_allclose(value, grad.sum() + 2 * data[:, 2].sum())


def test_arrays_that_the_function_makes_are_no_arguments():
    points = np.linspace(0, 9, 70)

    def loss(noise):
        matrix = np.exp(-abs(points[:, None] - points)) + noise * np.eye(70)
        return np.log(np.diag(np.linalg.cholesky(matrix * np.tri(70)))).sum()

    source = gs.export(loss, 1.0)
    assert "np.eye(70" in source and "np.tri(70" in source
    assert_allclose(loaded(source)(0.5)[0], loss(0.5))


def test_large_parameters_are_named_as_in_the_state_dict():
    model = gs.nn.ModuleDict({"head": gs.nn.Sequential(gs.nn.Linear(5000, 1))})
    assert "head_0_weight=None" in gs.export(lambda x: model["head"](x), gs.ones(5000))


def test_a_statement_is_quoted_whole_and_stays_text():
    kernels = type("Kernels", (), {"rbf": type("Rbf", (), {"width": lambda: 2.0})})

    def loss(x):
        return np.sum(
            np.sin(x) / len(x[x > 0]) * kernels.rbf.width(),
        )

    source = gs.export(loss, np.ones(2))
    assert source.count("# return np.sum(\n    #     np.sin(x) / len(") == 2
    assert_allclose(loaded(source)(np.ones(2))[1][0], np.cos([1, 1]))


def test_a_module_exports_with_its_parameters():
    gs.manual_seed(0)
    layers = gs.nn.Conv2d(1, 2, 3), gs.nn.GELU(), gs.nn.MaxPool2d(2), gs.nn.Flatten()
    model = gs.nn.Sequential(*layers, gs.nn.LayerNorm(8), gs.nn.Linear(8, 3))

    def loss(images, labels):
        return gs.nn.functional.cross_entropy(model(images), labels)

    images, labels = gs.randn(2, 1, 6, 6), gs.tensor([2, 0])
    source = gs.export(loss, images, labels)
    value, grads = loaded(source)(images.numpy(), labels.numpy())
    assert imported(source) <= {"numpy", "scipy"} and grads[1] is None
    assert_allclose(value, loss(images, labels).item(), 1e-5)
    assert_allclose(grads[0], gs.func.grad(loss)(images, labels).detach().numpy(), 1e-3, 1e-6)


def test_masks_and_random_numbers_are_not_frozen():
    function = loaded(gs.export(lambda x: x[x > 0].mean(), np.array([1.0, 2.0, -1.0])))
    assert_allclose(function(np.array([-1.0, 5.0, -1.0]))[1][0], [0, 1, 0])
    noisy = loaded(gs.export(lambda x: (x * gs.randn(2)).sum(), gs.ones(2)))
    assert noisy(np.ones(2))[0] != noisy(np.ones(2))[0]
    assert noisy(np.ones(2), rng=1)[0] == noisy(np.ones(2), rng=1)[0]


def test_names_and_text_of_the_user_cannot_become_code():
    def loss(np, range):
        float = np * len('""" \\ {0} kernels.x.y(')
        return (float * range).sum()

    loss.__name__ = 'x"""\nraise SystemExit #\\'
    assert loaded(gs.export(loss, TIMES, TIMES))(np.ones(3), np.ones(3))[0] == 3 * 22


def test_an_argument_that_is_written_to_or_unused_is_left_alone():
    def loss(x, unused):
        x[0] = x[1] * 2
        return x.sum()

    given = np.array([1.0, 3.0])
    value, grads = loaded(gs.export(loss, given, given))(given, given)
    assert (value, given.tolist(), [g.tolist() for g in grads]) == (9, [1, 3], [[0, 3], [0, 0]])


@pytest.mark.parametrize(
    ("function", "argument", "error", "message"),
    [
        (lambda x: x * 2, TIMES, ValueError, r"one real scalar array, got float64\[3\]"),
        (lambda x: x.sum() * len(f"{x}"), TIMES, RuntimeError, "test_export.py"),
        (lambda x: x.sum(), [1.0], TypeError, "argument 0 must be an array"),
    ],
)
def test_what_cannot_be_exported_is_an_error(function, argument, error, message):
    with pytest.raises(error, match=message):
        gs.export(function, argument)
