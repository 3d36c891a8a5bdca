"""A pack's operator gives the right value and derivative by default, or else an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs


@pytest.mark.parametrize(
    "formula",
    [
        ">\n    grad * self  # one\n    + grad * self",
        '"grad * self  # one\n    + grad * self"',
        "'grad * self  # one\n    + grad * self'",
        "grad * self#one\n    + grad * self",
    ],
)
def test_a_comment_that_would_swallow_folded_lines_is_refused(project, formula):
    project.write(f"- name: f(Tensor self) -> Tensor\n  forward: self**2\n  self: {formula}\n")
    done = project.run("ops.yaml", "--out", "myops")
    assert done.status == 2 and "this comment swallows" in done.err


def test_a_comment_that_ends_its_line_is_kept(project):
    pack = project.build("""
        - name: f(Tensor self) -> Tensor
          forward: >
            self**len("#"
            "#")  # A square.
          self: |
            grad * self  # one
            + grad * self
        """.replace("grad * self  #", "(grad * self  #").replace("+ grad * self", "+ grad * self)"))
    assert gs.func.grad(pack.f)(gs.tensor(3.0)) == 6


def test_a_table_full_of_mistakes_gets_a_short_report(project):
    project.write("- name: f(\n" * 5000)
    done = project.run("ops.yaml", "--out", "myops")
    assert done.status == 2 and done.err.count(": error: ") == 100
    assert done.err.endswith("stopped after 100 errors; there are more\n")


@pytest.mark.parametrize("flag", [1, 0, 1.0, "yes", np.int64(1)])
def test_only_a_bool_passes_for_a_bool(flag):
    with pytest.raises(TypeError, match="`keepdim`: expected a bool"):
        gs.ones(2, 3).sum(0, flag)
    assert gs.ones(2, 3).sum(0, np.True_).shape == (1, 3)


RAW = """
import numpy as np

def memory(x):
    '''The doubles at an array's address, as C would read them.'''
    assert x.flags.c_contiguous and x.dtype == np.float64
    return x.ravel("K").reshape(x.shape)

def times(a, b):
    return memory(a) * memory(b)
"""


@pytest.mark.parametrize("dtype", [gs.float32, gs.float64])
def test_an_entry_can_ask_for_contiguous_inputs_of_one_dtype(project, dtype):
    (project.folder / "raw_memory.py").write_text(RAW)
    pack = project.build("""
        imports: ["import raw_memory"]
        raw:
          - name: times(Tensor self, Tensor scale) -> Tensor
            forward: raw_memory.times(self, scale)
            self: raw_memory.times(grad, scale)
            scale: non_differentiable
            contiguous: true
            promote: float64
        """)
    scale = gs.arange(3).expand(3, 3)

    def loss(x):
        return pack.times(x.T, scale).sum()

    x = gs.arange(9, dtype=dtype).reshape(3, 3)
    for function in (loss, gs.compile(loss, fullgraph=True)):
        slope, value = gs.func.grad(function)(x), function(x)
        assert value == 54 and slope.dtype == dtype
        assert_allclose(slope.numpy(), scale.T.numpy())
    assert project.run("verify", "ops.yaml").status == 0


@pytest.fixture
def helped(project, request):
    """Builds `f(x) = helper.scaled(x)` from the helper's source, and gives the helper too."""

    def build(source):
        name = f"helper_{project.folder.name}"
        (project.folder / f"{name}.py").write_text(f"{source}def slope(x): return scaled(x)\n")
        pack = project.build(f"""
            imports: ["import {name} as helper"]
            scaling:
              - name: f(Tensor self) -> Tensor
                forward: helper.scaled(self)
                self: helper.slope(grad)
            """)
        return (lambda x: pack.f(x).sum()), __import__(name)

    return build


def exported_slope(function):
    module = {}
    exec(gs.export(function, np.zeros(1)), module)
    return module["value_and_grad"](np.ones(1))[1][0]


def test_an_export_has_a_helpers_variables_as_they_are_now(helped):
    function, helper = helped(
        "import numpy as np\n"
        "WIDTH = np.array([len(__file__) * 0 + 2.0])\n"
        "OPTIONS = {'scale': 1}\n"
        "def scaled(x): return OPTIONS['scale'] * WIDTH * x\n"
    )
    helper.OPTIONS["scale"] = 3
    assert exported_slope(function) == 6


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda helper: setattr(helper.SETTINGS, "scale", 3.0), "SETTINGS is no longer as"),
        (lambda helper: setattr(helper, "factor", lambda: 3.0), "factor has been replaced"),
        (lambda helper: setattr(helper.factor, "__code__", helper.other.__code__), "differs"),
    ],
)
def test_an_export_that_would_compute_another_function_is_refused(helped, change, words):
    function, helper = helped(
        "class Settings: scale = 1.0\n"
        "SETTINGS = Settings()\n"
        "def factor(): return SETTINGS.scale\n"
        "def other(): return 3.0\n"
        "def scaled(x): return factor() * x\n"
    )
    assert exported_slope(function) == 1
    change(helper)
    with pytest.raises(ValueError, match=words):
        exported_slope(function)


def test_an_export_that_could_not_run_is_refused(helped):
    function, _ = helped("def scaled(x): return bool(__file__) * x\n")
    with pytest.raises(ValueError, match="fails on the example arguments.*__file__"):
        exported_slope(function)


MEANINGS = """
    - name: root(Tensor self) -> Tensor
      forward: np.sqrt(self) + 0
      self: grad / (2 * result)
      promote: float
    - name: both(Tensor self, Tensor other) -> (Tensor total, Tensor product)
      composite: (self + other, sqrt(self) * other)
    - name: steps(int count) -> Tensor
      forward: np.arange(count) * 1.0
    """


@pytest.mark.parametrize("transform", [lambda f: f, lambda f: gs.compile(f, fullgraph=True)])
def test_an_operator_keeps_numpys_meaning_and_precision_in_numpy_code(project, transform):
    pack, x = project.build(MEANINGS), np.array([1.0, 9.0])

    def function(x):
        constants = pack.root(2) + pack.root(0.1) + pack.root(np.array([2, 3])).std()
        return pack.root(x).std() + pack.both(2, x).product.std() + pack.steps(3).std() + constants

    expected = 1 + 4 * 2**0.5 + (2 / 3) ** 0.5 + 2**0.5 + 0.1**0.5 + (3**0.5 - 2**0.5) / 2
    assert_allclose(gs.func.value_and_grad(transform(function))(x)[0], expected, rtol=1e-14)
    assert isinstance(pack.root(x), gs.Tensor) and isinstance(pack.steps(3), gs.Tensor)


CUBE = """
    - name: cube(Tensor self) -> (Tensor value, Tensor square)
      forward: (self**3, self**2)
      output_differentiability: [true, false]
      self: 3 * grad * square
    - name: size(Tensor self) -> (Tensor value, Tensor sign)
      forward: (self**2 * np.sign(self), np.sign(self))
      output_differentiability: [true, false]
      locally_constant: [sign]
      self: 2 * grad * self * sign
    """


@pytest.mark.parametrize("outer", [gs.func.jacrev, gs.func.jacfwd])
@pytest.mark.parametrize("inner", [gs.func.jacrev, gs.func.jacfwd])
def test_an_output_without_a_derivative_is_no_constant_unless_it_says_so(project, outer, inner):
    pack, x = project.build(CUBE), gs.tensor(-2.0)
    assert inner(lambda x: pack.cube(x).value)(x) == 12
    with pytest.raises(RuntimeError, match="cube has no higher derivative.*`square`"):
        outer(inner(lambda x: pack.cube(x).value + x * x))(x)
    assert outer(inner(lambda x: pack.size(x).value))(x) == -2
