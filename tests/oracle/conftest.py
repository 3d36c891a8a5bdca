"""The `oracle` fixture, which compares an operator with PyTorch on PyTorch's own test inputs.

    def test_agrees_with_pytorch(oracle):
        oracle.check("linalg.det", better={"why ours is right": lambda mismatch: ...})

A seeded draw from `op_db`'s samples and reference inputs is run in each dtype, every other one on
strided memory. Set ORACLE_SAMPLES to draw more of them, and ORACLE_SEED to draw others.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
import random
import warnings
from collections.abc import Callable
from unittest import mock

import numpy as np
import pytest

DTYPES = ("float64", "float32", "complex128", "complex64", "int64", "uint8", "bool")
SAMPLES = int(os.environ.get("ORACLE_SAMPLES", 10))  # For each dtype, from each source.
SEED = int(os.environ.get("ORACLE_SEED", 0))
POOL = max(150, SAMPLES)  # How far into a source the draw looks.
LARGEST = 20_000  # Elements in one tensor.
RELATIVE = {2: 2e-2, 4: 2e-4, 8: 1e-8}  # By the bytes in a real number.

# These describe PyTorch's storage or its choice of algorithm, and not the result.
STORAGE_OPTIONS = ("device", "memory_format", "layout", "pin_memory", "sparse", "driver")
# What PyTorch raises for an input that it does not support.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, AssertionError, ZeroDivisionError)


@dataclasses.dataclass(frozen=True)
class Case:
    """One call, with ndarrays for tensors."""

    dtype: str
    args: tuple
    kwargs: dict
    strided: bool = False

    @property
    def arrays(self):
        found = []
        _mapped((self.args, self.kwargs), np.ndarray, found.append)
        return found

    def __str__(self):
        shown = _mapped((self.args, self.kwargs), np.ndarray, lambda a: f"{a.dtype}{a.shape}")
        return f"{shown[0]} {shown[1]}{' strided' * self.strided}"


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """What a declared difference is asked about. It answers with a bool, or a mask like `ours`.

    `stage` is "value", "gradient", "second gradient" or "tangent", and `index` counts that stage's
    outputs or inputs. Where we raised, `stage` is "error" and `ours` is the exception.
    """

    case: Case
    stage: str
    index: int
    ours: object
    theirs: object


@dataclasses.dataclass(frozen=True)
class Subject:
    """An operator of `op_db`, and how to compare it."""

    info: object
    call: Callable
    invariant: Callable
    better: dict
    slack: float
    variants: bool


def _mapped(value, kind, change):
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: _mapped(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(item, kind, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _strided(array):
    """A copy with gaps between its elements, and its axes in reverse order in memory."""
    spaced = np.zeros((*array.shape[::-1], 2), array.dtype)[..., 0].T
    spaced[...] = array
    return spaced


def _doubled(array):
    return array.astype(np.promote_types(array.dtype, "f8")) if array.dtype.kind in "fc" else array


def _array(tensor):
    tensor = tensor.detach()
    return np.array(tensor.numpy(force=True) if hasattr(tensor, "is_neg") else tensor.numpy())


def _listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


@functools.lru_cache(maxsize=256)
def _normal(seed, shape):
    return np.random.default_rng(seed).normal(size=(2, *shape)).astype("f4")


def _noise(lib, like, seed):
    """Random values that are the same for both libraries, and in single and double precision."""
    dtype = str(like.dtype).partition(".")[2]
    real, imag = _normal(seed, tuple(like.shape))
    return lib.from_numpy(np.array(real + 1j * imag if "complex" in dtype else real, dtype))


def _by_name(name):
    def call(lib, *args, **kwargs):
        *modules, last = name.split(".")
        owner = functools.reduce(getattr, modules, lib)
        if modules or (callable(getattr(owner, last, None)) and not last.startswith("__")):
            return getattr(owner, last)(*args, **kwargs)
        attribute = getattr(args[0], last)
        return attribute(*args[1:], **kwargs) if callable(attribute) else attribute

    return call


class Oracle:
    def __init__(self, torch, op_db, ours):
        self.torch, self.op_db, self.ours = torch, op_db, ours

    def check(
        self,
        name,
        *,
        call=None,
        invariant=lambda result: result,
        better=None,
        leave_out=lambda case: False,
        dtypes=DTYPES,
        slack=1,
        variants=True,
    ):
        """Fails unless values, two orders of gradients, and tangents agree with PyTorch's.

        call(lib, *args, **kwargs): for samples that are not in the public function's order.
        invariant(result): what to compare, where a result is not unique.
        better: from a reason to a function of a `Mismatch`, for where we differ on purpose.
        leave_out(case): for samples that are random, or outside what we offer.
        slack: multiplies the tolerance.
        variants: also compares the method, the in-place method and `out=` with the function.
        """
        problems, tried = [], 0
        for info in self._entries(name):
            plain = variants and call is None and not name.startswith("__")
            subject = Subject(info, call or _by_name(name), invariant, better or {}, slack, plain)
            for case in itertools.chain(*(self._cases(info, dtype) for dtype in dtypes)):
                if not leave_out(case):
                    with warnings.catch_warnings(action="ignore"):
                        found = self._compare(subject, case)
                    tried += found is not None
                    problems += [f"{case}: {problem}" for problem in found or ()]
        assert tried, f"PyTorch ran no sample of {name}"
        if problems:
            shown = "\n".join(problems[: SAMPLES // 2 + 1])
            pytest.fail(f"{name}: {len(problems)} problems in {tried} samples\n{shown}", False)

    def _entries(self, name):
        entries = [info for info in self.op_db if info.name == name]
        assert entries, f"op_db has no {name}"
        return entries

    def _cases(self, info, dtype):
        torch = self.torch
        if not info.supports_dtype(getattr(torch, dtype), "cpu"):
            return
        # The methods of these names walk the stack, which takes longer than the comparison.
        for source in filter(None, (info.sample_inputs_func, info.reference_inputs_func)):
            with warnings.catch_warnings(action="ignore"):
                pool = list(filter(self._usable, self._samples(info, source, dtype)))
            random.Random(f"{SEED} {dtype}").shuffle(pool)
            # The few samples with infinities, NaN or huge values are worth more than the rest.
            extreme = list(itertools.islice(filter(self._is_extreme, pool), SAMPLES // 2))
            drawn = [*extreme, *(s for s in pool if not any(s is e for e in extreme))][:SAMPLES]
            for at, sample in enumerate(drawn):
                kwargs = {k: v for k, v in sample.kwargs.items() if k not in STORAGE_OPTIONS}
                call = _mapped(((sample.input, *sample.args), kwargs), torch.Tensor, self._held)
                yield Case(dtype, *call, strided=bool(at % 2))

    def _samples(self, info, source, dtype):
        torch = self.torch

        def draw(requires_grad):
            torch.manual_seed(SEED)
            samples = source(info, "cpu", getattr(torch, dtype), requires_grad=requires_grad)
            return list(itertools.islice(samples, POOL))

        try:
            return draw(dtype[0] in "fc" and info.supports_autograd)
        except ValueError:  # Some sources ask for the gradient of their integer operands too.
            samples = draw(False)
        for tensor in itertools.chain(*(self._parts(sample, torch.Tensor) for sample in samples)):
            tensor.requires_grad_(tensor.is_floating_point() or tensor.is_complex())
        return samples

    def _held(self, tensor):
        """An ndarray, which is read-only if no gradient is wanted for it."""
        array = _array(tensor)
        array.flags.writeable = tensor.requires_grad
        return array

    def _parts(self, sample, kind):
        found = []
        _mapped((sample.input, sample.args, sample.kwargs), kind, found.append)
        return found

    def _usable(self, sample):
        torch = self.torch
        tensors = self._parts(sample, torch.Tensor)
        used = {*self._parts(sample, torch.dtype), *(tensor.dtype for tensor in tensors)}
        return not used & {torch.bfloat16, torch.complex32} and all(
            tensor.layout == torch.strided and tensor.numel() <= LARGEST for tensor in tensors
        )

    def _is_extreme(self, sample):
        arrays = map(_array, self._parts(sample, self.torch.Tensor))
        return any(a.dtype.kind in "fc" and not (abs(a) < 1e3).all() for a in arrays)

    def _arguments(self, lib, case, prepare=lambda tensor: tensor):
        def convert(array):
            tensor = lib.from_numpy(_strided(array) if case.strided else array.copy("K"))
            return prepare(tensor) if array.flags.writeable else tensor

        call = _mapped((case.args, case.kwargs), np.ndarray, convert)
        return _mapped(call, self.torch.dtype, lambda d: getattr(lib, str(d).partition(".")[2]))

    def _outputs(self, lib, subject, case, prepare=lambda tensor: tensor):
        args, kwargs = self._arguments(lib, case, prepare)
        result = subject.call(lib, *args, **kwargs)
        if result is NotImplemented:
            raise TypeError("the operator declined these operands")
        return _listed(subject.invariant(result))

    def _value(self, lib, subject, case):
        return self._outputs(lib, subject, case)

    def _gradient(self, lib, subject, case, orders=1):
        leaves = []

        def track(tensor):
            leaves.append(tensor.requires_grad_())
            return tensor

        current = self._outputs(lib, subject, case, track)
        for order in range(orders):
            roots = [(at, root) for at, root in enumerate(current) if root.requires_grad]
            found = [None] * len(leaves)
            if roots:
                found = lib.autograd.grad(
                    [root for _, root in roots],
                    leaves,
                    [_noise(lib, root, (order, at)) for at, root in roots],
                    create_graph=order + 1 < orders,
                    allow_unused=True,
                )
            pairs = zip(found, leaves, strict=True)
            current = [lib.zeros_like(leaf) if grad is None else grad for grad, leaf in pairs]
        return current

    def _second_gradient(self, lib, subject, case):
        return self._gradient(lib, subject, case, orders=2)

    def _tangent(self, lib, subject, case):
        forward_ad, seeds = lib.autograd.forward_ad, itertools.count()
        with forward_ad.dual_level():
            outputs = self._outputs(
                lib, subject, case, lambda t: forward_ad.make_dual(t, _noise(lib, t, next(seeds)))
            )
            pairs = [forward_ad.unpack_dual(output) for output in outputs]
            return [lib.zeros_like(x) if tangent is None else tangent for x, tangent in pairs]

    def _compare(self, subject, case):
        """A line for each problem, or None if PyTorch has no answer."""
        stages = {"value": self._value}
        if any(array.flags.writeable for array in case.arrays):
            stages["gradient"] = self._gradient
            if subject.info.supports_gradgrad:
                stages["second gradient"] = self._second_gradient
            if subject.info.supports_forward_ad:
                stages["tangent"] = self._tangent
        for stage, run in stages.items():
            try:
                theirs = [_array(tensor) for tensor in run(self.torch, subject, case)]
            except REFUSALS:
                if stage == "value":
                    return None
                continue
            try:
                ours = [_array(tensor) for tensor in run(self.ours, subject, case)]
            except (*REFUSALS, ArithmeticError) as error:
                mismatch = Mismatch(case, "error", 0, error, theirs)
                if any(np.all(excuse(mismatch)) for excuse in subject.better.values()):
                    return []
                return [f"{stage} raised {error!r}"]
            if problems := self._differences(subject, case, stage, run, ours, theirs):
                return problems
        return self._variant_problems(subject, case) if subject.variants else []

    def _differences(self, subject, case, stage, run, ours, theirs):
        if len(ours) != len(theirs):
            return [f"{stage} has {len(ours)} tensors, and PyTorch's {len(theirs)}"]
        sizes = [
            np.finfo(a.dtype).bits // 8 for a in (*case.arrays, *theirs) if a.dtype.kind in "fc"
        ]
        relative = RELATIVE[min(sizes, default=8)] * subject.slack
        problems = []
        for index, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
            mismatch = Mismatch(case, stage, index, got, expected)
            if (got.shape, got.dtype) != (expected.shape, expected.dtype):
                if not any(np.all(excuse(mismatch)) for excuse in subject.better.values()):
                    ours_is, theirs_is = (f"{a.dtype}{a.shape}" for a in (got, expected))
                    problems.append(f"{stage} {index} is {ours_is}, and PyTorch's {theirs_is}")
                continue
            fine = _close(got, expected, relative)
            if stage != "value":
                fine |= ~np.isfinite(expected)
            if not fine.all() and min(sizes, default=8) < 8:
                fine |= self._close_in_double(subject, case, run, index, got, relative)
            for excuse in subject.better.values() if not fine.all() else ():
                fine |= excuse(mismatch)
            if not fine.all():
                at = tuple(np.argwhere(~fine)[0])
                inputs = [str(a[at]) for a in case.arrays if a.shape == got.shape]
                problems.append(
                    f"{stage} {index} differs in {np.sum(~fine)} places, first {got[at]!s} for "
                    f"PyTorch's {expected[at]!s}, from {', '.join(inputs)}"
                )
        return problems

    def _close_in_double(self, subject, case, run, index, got, relative):
        """Where PyTorch's single precision is what is wrong, its double precision sides with us."""

        def widen(array):
            wide = _doubled(array).copy()
            wide.flags.writeable = array.flags.writeable
            return wide

        args, kwargs = _mapped((case.args, case.kwargs), np.ndarray, widen)
        with contextlib.suppress(*REFUSALS):
            wide = run(self.torch, subject, dataclasses.replace(case, args=args, kwargs=kwargs))
            return _close(got, _array(wide[index]).astype(got.dtype), relative)
        return False

    def _variant_problems(self, subject, case):
        """Each other spelling that PyTorch accepts must give what our function gives."""
        name = subject.info.name

        def method(lib, args, kwargs):
            return getattr(args[0], name)(*args[1:], **kwargs)

        def in_place(lib, args, kwargs):
            getattr(args[0], f"{name}_")(*args[1:], **kwargs)
            return args[0]

        def into_out(lib, args, kwargs):
            result = subject.call(lib, *args, **kwargs)
            targets = [lib.zeros_like(tensor) for tensor in _listed(result)]
            several = isinstance(result, list | tuple)
            subject.call(lib, *args, **kwargs, out=tuple(targets) if several else targets[0])
            return targets

        def by_field(lib, args, kwargs):
            return [getattr(subject.call(lib, *args, **kwargs), field) for field in fields]

        def attempt(lib, spelling):
            return [_array(t) for t in _listed(spelling(lib, *self._arguments(lib, case)))]

        args, kwargs = self._arguments(self.torch, case)
        fields = getattr(subject.call(self.torch, *args, **kwargs), "__match_args__", ())
        expected = attempt(self.ours, lambda lib, a, k: subject.call(lib, *a, **k))
        problems = []
        for spelling in (method, in_place, into_out, *[by_field] * bool(fields)):
            try:
                theirs = attempt(self.torch, spelling)
            except (*REFUSALS, AttributeError):
                continue
            if [a.shape for a in theirs] != [a.shape for a in expected]:
                continue  # The method of this name means something else.
            try:
                triples = zip(attempt(self.ours, spelling), expected, theirs, strict=True)
            except (*REFUSALS, AttributeError) as error:
                problems.append(f"{spelling.__name__} raised {error!r}")
                continue
            if not all(
                got.dtype == like.dtype and _close(got, want.astype(got.dtype), RELATIVE[4]).all()
                for got, want, like in triples
            ):
                problems.append(f"{spelling.__name__} differs from the function")
        return problems


def _close(got, expected, relative):
    """A sum may cancel, so errors are also measured against the typical element, or 1."""
    if expected.dtype.kind not in "fc":
        return np.asarray(got == expected)
    if (same := np.asarray(got == expected)).all():
        return same
    sizes = abs(_doubled(expected[np.isfinite(expected)]))
    typical = np.clip(np.median(sizes), 1, 1e3) if sizes.size else 1
    close = np.isclose(got, expected, relative, relative * typical / 10, equal_nan=True)
    if expected.dtype.kind == "c":  # Libraries disagree on which part is infinite and which NaN.
        close |= ~np.isfinite(got) & ~np.isfinite(expected)
    return np.asarray(close)


@pytest.fixture(scope="session")
def oracle():
    torch = pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo import core

    import gradsmith

    def make_tensor(*shape, dtype, **options):
        """Filling the huge samples, which are then left out, would take most of the time."""
        if np.prod(shape) > LARGEST:
            return torch.empty(
                *shape, dtype=dtype, requires_grad=options.get("requires_grad", False)
            )
        return torch.testing.make_tensor(*shape, dtype=dtype, **options)

    with mock.patch.object(core, "make_tensor", make_tensor):
        yield Oracle(torch, op_db, gradsmith)
