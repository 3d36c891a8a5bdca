"""Random programs of views, copies and writes agree with NumPy and PyTorch in every mode.

Every step is linear and the loss is quadratic, so differences of the oracle's values give exact
first and second derivatives.
"""

import contextlib
import random
import re
import runpy

import numpy as np
import pytest

import gradsmith as gs

SHAPES = [(3, 4), (4, 4), (2, 3, 4), (4, 1, 3), (2, 3, 2, 2), (6,)]
# In each step `a` and `b` are earlier values, `b` of a's shape, and `i` and `j` are axes of `a`.
COMMON = """
    a * 2; a + b; b - a; -a; a + a[0]; a[..., :1] - a; a[1:]; a[:, ::2]; a[..., 1:]; a[0]; a[:, 1];
    a[None]; a[..., None]; a.swapaxes(i, j); a.swapaxes(0, -1); a.ravel(); a.flatten();
    a.reshape(-1); a.reshape(2, -1); a.reshape(-1, 2); a.reshape(len(a), -1); a.squeeze();
    a.cumsum(i); a.sum(i); a[[1, 0]]; a[:, [0, 2]]; a[..., [1, 0, 1]]; a[[0, 1], [1, 0]]
"""
NUMPY = """
    a.T; a[::-1]; a[..., ::-1]; a.copy(); np.copy(a); a.copy('F'); a.copy('A'); a.astype(float);
    a.astype(complex).real; a.astype(float, 'C', copy=False); a.ravel('F'); a.ravel('K'); a.ravel('A');
    a.flatten('K'); a.reshape(-1, order='F'); a.reshape(2, -1, order='A'); np.concatenate([a, b], i);
    np.stack([a, b], i); np.hstack([a, b]); np.zeros_like(a) + b; np.ones_like(a); np.roll(a, 1, i);
    np.flip(a, i); np.moveaxis(a, i, j); np.take(a, [1, 0], i); np.repeat(a, 2, i); np.tile(a, 2);
    np.diff(a, axis=i); np.delete(a, 0, i); np.pad(a, 1); np.triu(a); np.where(mask(a), a, b);
    np.broadcast_to(a, (2, *a.shape)); np.broadcast_to(a[:1], a.shape) * 2; np.add(a, b, order='C');
    np.add.accumulate(a, i); a.mean(i, keepdims=True); a @ np.ones((a.shape[-1], 2)); a[mask(a)];
    a + np.ones(a.shape, order='F'); np.sort(a + ramp(a), i); np.einsum('...ij->...ji', a * 1);
    +a; np.asarray(a); np.array(a); np.ascontiguousarray(a); np.asfortranarray(a); np.ones(a.shape);
    np.ones(a.shape, order='F'); np.array([a, b]); np.broadcast_to(a[:, :1], a.shape) * 2
"""
TORCH = """
    a.mT; a.contiguous(); a.clone(); a.view(-1); a.flatten(1); a.movedim(i, j); a.roll(1, i);
    a.flip(i); lib.cat([a, b], i); lib.stack([a, b], i); lib.zeros_like(a) + b; lib.ones_like(a);
    a.to(lib.complex128).real; a.expand(2, *a.shape).clone(); a[:1].expand(a.shape) * 2; a.triu();
    a.narrow(i, 1, 1); a.unbind(i)[0]; a.chunk(2, i)[1]; a.diagonal(); a.repeat(*[2] * a.ndim);
    a.index_select(i, lib.tensor([1, 0])); a.mean(i, keepdim=True);
    lib.where(lib.tensor(mask(a)), a, b); a.masked_fill(lib.tensor(mask(a)), 1.0);
    lib.nn.functional.conv2d(a, lib.ones(2, a.shape[1], 1, 1, dtype=a.dtype));
    lib.nn.functional.avg_pool2d(a, 2, 1); lib.nn.functional.pad(a, (1, 1))
"""
WRITES = """
    a[0] = 0; a[..., 1] = 3; a *= 2; a += b * 3; a[...] = b * 2; a[1:] = a[:-1] * 1; a[[1, 0]] = 1.0;
    a.reshape(-1)[1] = 0; a.ravel()[2] = 5; a.flatten()[1] *= 3; a.reshape(len(a), -1)[0] = 0;
    a[0], a[1] = a[1], a[0]
"""
HEAD = """
import numpy as np
def ramp(a): return 1e6 * np.cos(np.arange(np.prod(a.shape))).reshape(a.shape)
def mask(a): return ramp(a) > 0
def weights(a): return np.sin(1.0 + np.arange(np.prod(a.shape))).reshape(a.shape)
"""


def listed(*texts):
    return [item.strip() for text in texts for item in text.split(";")]


def layout_for(rng, shape, may_reverse):
    """A function that puts values in memory of one layout: any order, with gaps or backwards."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2, -1 if may_reverse else 1]) for _ in shape]
    sizes = [n * abs(step) + (rng.random() < 0.15) for n, step in zip(shape, steps, strict=True)]

    def place(values):
        memory = np.zeros([sizes[at] for at in order]).transpose(np.argsort(order))
        view = memory[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
        view[...] = values
        return view

    return place


class Program:
    """Steps are tried on the oracle as they are drawn, and those that it refuses are left out."""

    def __init__(self, seed, folder, oracle=np):
        rng, self.oracle = random.Random(seed), oracle
        shape = rng.choice(SHAPES)
        self.place = layout_for(rng, shape, may_reverse=oracle is np)
        self.x, self.direction = np.random.default_rng(seed).normal(size=(2, *shape))
        scope = {"lib": oracle, "v0": self.given(self.x, oracle)}
        exec(HEAD, scope)
        makers, names, lines = listed(COMMON, NUMPY if oracle is np else TORCH), ["v0"], []
        while len(lines) < 12:
            a = rng.choice(names[-3:] if rng.random() < 0.7 else names)
            b = rng.choice([name for name in names if scope[name].shape == scope[a].shape])
            i, j = (str(rng.randrange(scope[a].ndim)) for _ in "ij")
            is_write, new = rng.random() < 0.35, f"v{len(names)}"
            step = rng.choice(listed(WRITES)) if is_write else f"{new} = {rng.choice(makers)}"
            line = re.sub(r"\b[abij]\b", self.naming(a, b, i, j), step)
            try:
                exec(line, scope)
            except (ValueError, IndexError, RuntimeError, NotImplementedError):
                continue
            if is_write or (scope[new].ndim and 0 < np.prod(scope[new].shape) < 300):
                lines.append(line)
                names += [] if is_write else [new]
        lift = "weights({})" if oracle is np else "lib.tensor(weights({}))"
        terms = [f"({name} * {name} * {lift.format(name)}).sum()" for name in names]
        body = "".join(f"    {line}\n" for line in lines)
        self.source = (
            f"{HEAD}def values(v0):\n{body}    return {', '.join(names)},\n"
            f"def loss(v0):\n    {', '.join(names)}, = values(v0)\n    return {' + '.join(terms)}\n"
        )
        self.path = folder / f"program_{oracle.__name__}_{seed}.py"
        self.path.write_text(self.source)
        self.theirs, self.ours = (runpy.run_path(self.path, {"lib": lib}) for lib in (oracle, gs))

    @staticmethod
    def naming(*names):
        return lambda match: names["abij".index(match[0])]

    def given(self, values, lib=gs):
        return self.place(values) if self.oracle is np else lib.from_numpy(self.place(values))

    def expected(self):
        """The loss, and its first two derivatives along the direction."""
        below, at, above = (
            float(self.theirs["loss"](self.given(self.x + step * self.direction, self.oracle)))
            for step in (-1, 0, 1)
        )
        return at, (above - below) / 2, above - 2 * at + below


def along(program, gradient):
    return float((np.asarray(gradient) * program.direction).sum())


def in_reverse(program, function):
    value, gradient = gs.func.value_and_grad(function)(program.given(program.x))
    return float(value), along(program, gradient)


def in_forward_mode(program, function):
    return gs.func.jvp(function, (program.given(program.x),), (program.given(program.direction),))


def to_second_order(program, function):
    _, product = in_forward_mode(program, gs.func.grad(function))
    return *in_reverse(program, function), along(program, product)


def twice_in_reverse(program, function):
    def slope(x):
        return (gs.func.grad(function)(x) * program.direction).sum()

    return in_reverse(program, function)[0], *in_reverse(program, slope)


def compiled(backend):
    def run(program, function):
        function = gs.compile(function, backend=backend, fullgraph=True)
        if backend == "numpy":  # A trace for another layout must not serve.
            with contextlib.suppress(RuntimeError, ValueError):
                plain = program.x.copy()
                gs.func.grad(function)(plain if program.oracle is np else gs.tensor(plain))
        return in_reverse(program, function)

    return run


def exported(program, function):
    module = {}
    exec(gs.export(function, program.given(program.x)), module)
    value, (gradient,) = module["value_and_grad"](program.place(program.x))
    return value, along(program, gradient)


MODES = {
    "reverse": (in_reverse, 25),
    "forward": (in_forward_mode, 12),
    "forward_over_reverse": (to_second_order, 6),
    "reverse_over_reverse": (twice_in_reverse, 6),
    "compiled": (compiled("numpy"), 8),
    "compiled_to_c": (compiled("c"), 1),
    "exported": (exported, 2),
}


def check(program, mode):
    found, expected = mode(program, program.ours["loss"]), program.expected()
    error = 1e-9 * max(1, abs(expected[0]))
    found = [float(value) for value in found]
    assert found == pytest.approx(expected[: len(found)], abs=error), program.source


def check_results(program):
    """The values that a compiled call returns lie, and share memory, as the oracle's do."""

    def described(values, x):
        arrays = [np.asarray(value) for value in (x, *values(x))]
        return [
            (a.flags.c_contiguous, a.flags.f_contiguous, [np.shares_memory(a, b) for b in arrays])
            for a in arrays
        ]

    ours = gs.compile(program.ours["values"])
    expected = described(program.theirs["values"], program.given(program.x, program.oracle))
    assert described(ours, program.given(program.x)) == expected, program.source


@pytest.fixture(params=["numpy", "torch"])
def oracle(request):
    return pytest.importorskip(request.param)


@pytest.mark.parametrize("name", MODES)
@pytest.mark.sweep
def test_a_write_reaches_what_it_would_reach_in_the_oracle(name, oracle, tmp_path):
    mode, count = MODES[name]
    for seed in range(count):
        check(Program(100 * [*MODES].index(name) + seed, tmp_path, oracle), mode)


@pytest.mark.filterwarnings("ignore:.*constant arrays that share memory")
@pytest.mark.filterwarnings("error:.*runs eagerly(?!.*constant arrays)")
def test_the_results_of_a_compiled_call_are_views_where_the_function_s_are(oracle, tmp_path):
    for seed in range(10):
        check_results(Program(seed, tmp_path, oracle))
