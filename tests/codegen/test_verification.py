"""`verify` finds planted faults, and does not pass what it could not check."""

import pytest

import codegen

RIGHT = """
    imports: ["import scipy.special as sp"]
    right:
      - name: product(Tensor a, Tensor b) -> Tensor
        forward: a @ b
        a: grad @ b.mH
        b: a.mH @ grad
        complex: true
        samples: ["randn(3, 3), randn(3, 3)"]
      - name: steep(Tensor self) -> Tensor
        forward: np.exp(40 * self)
        composite: exp(self) ** 40
        self: 40 * grad * result
      - name: line(Tensor self) -> Tensor
        forward: 1000 + self
        self: grad
      - name: opaque(Tensor self, Tensor order) -> Tensor
        forward: sp.ber(self)
        self: grad * sp.berp(self)
        order: not_implemented("unused")
    """
CUBE = "(Tensor self) -> Tensor\n    forward: self**3\n    self: "
PRODUCT = '(Tensor a, Tensor b) -> Tensor\n    forward: a @ b\n    samples: ["randn(3, 3), randn(3, 3)"]\n    b: a.mH @ grad\n    a: '
PLANTED = {
    "slightly_off": (CUBE + "3.0001 * grad * self**2", 3, "the gradient of `self` is wrong"),
    "forgets_grad": (CUBE + "3 * self**2", 3, "the gradient of `self` is wrong"),
    "zero": (CUBE + "zeros_like(self)", 3, "the gradient of `self` is wrong"),
    "detached": (
        CUBE + "3 * grad * self.detach() ** 2",
        3,
        "the second derivative of `self` is wrong",
    ),
    "bad_tangent": (
        CUBE + "3 * grad * self**2\n    result: 3 * self_t * self",
        4,
        "forward mode of `self` is wrong",
    ),
    "not_linear": (
        CUBE + "3 * grad * self**2\n    kind: linear",
        3,
        "forward mode of `self` is wrong",
    ),
    "other_value": (CUBE + "3 * grad * self**2\n    composite: self**2", 4, "`composite` is wrong"),
    "wrong_shape": (
        CUBE + "(3 * grad * self**2).T",
        3,
        "the gradient of `self` is wrong: it raises",
    ),
    "untransposed": (PRODUCT + "grad @ b", 5, "the gradient of `a` is wrong"),
    "unconjugated": (PRODUCT + "grad @ b.mT\n    complex: true", 5, "the gradient of `a` is wrong"),
    "outside_domain": (
        CUBE.replace("self**3", "np.arccosh(self)") + "grad",
        3,
        "the gradient of `self` could not be checked",
    ),
    "needs_samples": (
        CUBE.replace("self)", "self, int n)") + "grad",
        1,
        "the gradient could not be checked",
    ),
    "no_copy": (CUBE + "3 * grad * self**2\n    kind: copy", 1, "`kind: copy` is wrong"),
    "no_choice": (
        CUBE + "3 * grad * self**2\n    kind: selection",
        1,
        "`kind: selection` is wrong",
    ),
    "no_step": (CUBE + "3 * grad * self**2\n    switch: step", 1, "`switch` is wrong"),
    "no_wrap": (CUBE + "3 * grad * self**2\n    switch: wrap", 1, "`switch` is wrong"),
    "drowned": (CUBE.replace("self**3", "1e17 + self") + "2 * grad", 3, "the gradient of `self`"),
}


def test_a_right_table_passes(project):
    project.write(RIGHT)
    codegen.assert_verified("ops.yaml")


def test_every_planted_fault_is_named_with_its_line(project):
    table, expected = "faults:\n", []
    for name, (entry, line, words) in PLANTED.items():
        expected.append((f"ops.yaml:{table.count(chr(10)) + line}:", f"error: {name}: {words}"))
        table += f"  - name: {name}{entry}\n"
    project.write(table)
    with pytest.raises(AssertionError) as caught:
        codegen.assert_verified("ops.yaml")
    lines = str(caught.value).split("\n")
    for place, words in expected:
        assert any(line.startswith(place) and words in line for line in lines), (words, lines)


def test_what_was_not_checked_is_listed(project):
    project.write(
        RIGHT
        + "    samples: ['rand(2), rand(2)']\n      - {name: bad(Tensor self) -> Tensor, forward: self, self: -grad}"
    )
    with pytest.raises(AssertionError) as caught:
        codegen.assert_verified("ops.yaml", only=["opaque", "bad"])
    assert "not checked: opaque: the second derivative of `self`" in str(caught.value)
    assert "note: opaque: `order` is not_implemented" in str(caught.value)
    assert "2 operators verified: 1 failure, 1 unchecked" in str(caught.value)


def test_a_fault_is_found_at_the_scale_of_physical_constants(project):
    table = """
        - name: energy(Tensor self) -> Tensor
          forward: 1.6e-19 * np.sin(self)
          self: grad * 1.6e-19 * cos(self)
          samples: ["np.array([0.3, 0.7])"]
        """
    project.write(table)
    assert project.run("verify", "ops.yaml").status == 0
    project.write(table.replace("grad * 1.6", "grad * 1.7"))
    assert "energy: the gradient of `self` is wrong" in project.run("verify", "ops.yaml").out


def test_a_false_claim_to_be_pointwise_is_found_though_the_gradient_is_right(project):
    project.write("""
        - name: centred(Tensor self) -> Tensor
          forward: self - self.mean()
          self: grad - grad.mean()
          kind: pointwise
        """)
    done = project.run("verify", "ops.yaml")
    assert done.status == 1
    assert "centred: `kind: pointwise` is wrong" in done.out


def test_factors_reach_the_runtime_and_a_false_one_is_found(project):
    table = """
        - name: ratio(Tensor self, Tensor other) -> Tensor
          forward: self / other
          self: grad / other
          other: -grad * result / other
          factors: [self]
        """
    assert project.build(table).__pack__.operators("ratio")[0].factors == ("self",)
    assert project.run("verify", "ops.yaml").status == 0
    project.write(table.replace("[self]", "[self, other]"))
    assert "not proportional to `other`" in project.run("verify", "ops.yaml").out


def verified(project, forward, formula, more=""):
    project.write(f"""
        imports: ["import ctypes", "import scipy.special as sp"]
        tried:
          - name: f(Tensor self) -> Tensor
            forward: {forward}
            self: {formula}
            {more}
        """)
    return project.run("verify", "ops.yaml")


AS_DOUBLES = (
    "2 * np.ctypeslib.as_array(np.ascontiguousarray(self).ctypes"
    ".data_as(ctypes.POINTER(ctypes.c_double)), self.shape)"
)


@pytest.mark.parametrize(
    "forward, formula, words",
    [
        ("2 * self.ravel('K').reshape(self.shape)", "2 * grad", "where `self` is transposed"),
        ("2 * self", "2 * np.ravel(grad, 'K').reshape(self.shape)", "where `grad` is transposed"),
        (AS_DOUBLES, "2 * grad", "where the inputs are float32"),
    ],
)
def test_code_that_assumes_a_layout_or_a_dtype_is_found(project, forward, formula, words):
    done = verified(project, forward, formula)
    assert done.status == 1 and words in done.out
    cure = "contiguous: true\n            promote: float64"
    assert verified(project, forward, formula, cure).status == 0


@pytest.mark.parametrize(
    "forward, formula, words",
    [
        ("self**3", "3 * grad * result / self", "is 0, it gives nan"),
        ("np.logaddexp(0, self)", "grad * exp(self) / (1 + exp(self))", "is 1000, it gives nan"),
        ("np.sqrt(self) ** 4", "2 * grad * result / self", "is 0, it gives nan"),
        ("np.log(np.abs(self))", "grad / abs(self)", "is -1, it gives"),
        ("self**2", "grad * where(self == 0, 0, 2 * self)", "is 0, its derivative is 0"),
    ],
)
def test_a_fault_at_a_special_point_is_found(project, forward, formula, words):
    done = verified(project, forward, formula)
    assert done.status == 1 and words in done.out


@pytest.mark.parametrize(
    "forward, formula",
    [
        ("np.sqrt(self)", "grad / (2 * result)"),
        ("np.cbrt(self)", "grad / (3 * result**2)"),
        ("np.abs(self)", "grad * sign(self)"),
        ("np.arcsin(self)", "grad / sqrt(1 - self**2)"),
        ("np.floor(self + 1)", "zeros_like(self)"),
        (
            "self**3 / (self**2 + 1e-16)",
            "grad * self**2 * (self**2 + 3e-16) / (self**2 + 1e-16)**2",
        ),
    ],
)
def test_an_honest_entry_passes_at_its_kinks_and_singularities(project, forward, formula):
    done = verified(project, forward, formula)
    assert done.status == 0, done.out
