"""Products, linear algebra, transforms and order statistics agree with PyTorch."""

import operator

import pytest

PRODUCTS = """
__rmatmul__ addbmm addmm addmv addr baddbmm bmm cdist cross dot einsum inner kron matmul mm mv outer
tensordot vdot linalg.cross linalg.multi_dot linalg.vecdot
""".split()

LINALG = """
cholesky cholesky_inverse cholesky_solve logdet matrix_exp pinverse svd linalg.cholesky
linalg.cholesky_ex linalg.cond linalg.det linalg.diagonal linalg.eig linalg.eigh linalg.eigvals
linalg.eigvalsh linalg.inv linalg.inv_ex linalg.lstsq linalg.lu linalg.lu_factor linalg.lu_solve
linalg.matrix_norm linalg.matrix_power linalg.matrix_rank linalg.norm linalg.pinv linalg.qr
linalg.slogdet linalg.solve linalg.solve_triangular linalg.svd linalg.svdvals linalg.tensorinv
linalg.tensorsolve linalg.vander
""".split()

FOURIER = ["fft.fftshift", "fft.ifftshift"] + [
    f"fft.{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n")
]

STATISTICS = """
argsort corrcoef cov cumulative_trapezoid diff kthvalue median mode msort nanmedian nanquantile
quantile sort topk trapezoid
""".split()


def _stably(name):
    def call(lib, x, dim=-1, descending=False, stable=None):
        return getattr(lib, name)(x, dim=dim, descending=descending, stable=True)

    return call


CALLS = {
    "einsum": lambda lib, operands, equation: lib.einsum(equation, *operands),
    "sort": _stably("sort"),
    "argsort": _stably("argsort"),
}


def _singular(u, values, v):
    return values, u[..., : values.shape[-1]].abs(), v[..., : values.shape[-1]].abs()


# What is unique about results whose signs, phases, order or ties are LAPACK's or a sort's choice.
INVARIANTS = {
    "linalg.eig": lambda out: (out[0].sum(-1), out[0].abs().sum(-1), out[1].abs().sum((-2, -1))),
    "linalg.eigvals": lambda out: (out.sum(-1), out.abs().sum(-1)),
    "linalg.eigh": lambda out: (out[0], out[1].abs()),
    "linalg.lstsq": lambda out: out[0],
    "linalg.svd": lambda out: _singular(out[0], out[1], out[2].mT),
    "svd": lambda out: _singular(*out),
    "kthvalue": lambda out: out[0],
    "mode": lambda out: out[0],
    "topk": lambda out: out[0],
}


def _is_tangent(mismatch):
    return mismatch.stage == "tangent"


# `test_agrees_where_the_input_is_valid` compares these on the directions that have a meaning.
ADJOINT = {"along an invalid direction, our tangent is still the gradient's adjoint": _is_tangent}
WRAPS = {"PyTorch's sums wrap around in uint8": lambda mismatch: mismatch.case.dtype == "uint8"}
HERMITIAN = ["cholesky", "linalg.cholesky", "linalg.cholesky_ex", "linalg.eigh", "linalg.eigvalsh"]

BETTER = {
    **dict.fromkeys(HERMITIAN, ADJOINT),
    "cholesky_inverse": {"PyTorch's tangent disagrees with finite differences": _is_tangent},
    **dict.fromkeys(["trapezoid", "cumulative_trapezoid"], WRAPS),
    "linalg.pinv": {
        "PyTorch's derivatives read the triangle that its value ignores": lambda mismatch: (
            mismatch.stage not in ("value", "error")
            and mismatch.case.kwargs.get("hermitian", False)
        )
    },
}
# Samples of two tensors are factors that PyTorch's own tests multiply first.
LEFT_OUT = {"linalg.pinv": lambda case: len(case.args) > 1}


@pytest.mark.parametrize("name", [*PRODUCTS, *LINALG, *FOURIER, *STATISTICS])
@pytest.mark.sweep
def test_agrees_with_pytorch(oracle, name):
    oracle.check(
        name,
        call=CALLS.get(name),
        invariant=INVARIANTS.get(name, lambda result: result),
        better=BETTER.get(name),
        slack=(
            5 if name == "cov" else 1
        ),  # With two observations, a weight's gradient is all rounding.
        leave_out=LEFT_OUT.get(name, lambda case: False),
    )


@pytest.mark.parametrize("name", [*HERMITIAN, "linalg.pinv"])
def test_agrees_where_the_input_is_valid(oracle, name):
    def call(lib, x, *args, **kwargs):
        function = operator.attrgetter(name)(lib)
        if args:
            return function(x @ args[0].mH)
        hermitian = name in HERMITIAN or kwargs.get("hermitian")
        return function((x + x.mH) / 2 if hermitian else x, **kwargs)

    invariant = INVARIANTS.get(name, lambda result: result)
    oracle.check(name, call=call, invariant=invariant, dtypes=("float64", "complex128"))
