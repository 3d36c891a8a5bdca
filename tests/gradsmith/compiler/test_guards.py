"""Nothing that can change between calls is frozen into a trace."""

import array
import builtins
import collections
import contextvars
import copy
import dataclasses
import decimal
import enum
import functools
import os
import pickle
import random
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import gradsmith as gs
from gradsmith import nn

OPERATORS = {"scale": 2.0}  # A pack's modules have a global of this name too.


def leaf(*values):
    return gs.tensor(values, gs.float64, requires_grad=True)


def strict(function, **options):
    return gs.compile(function, fullgraph=True, **options)


def readers():
    """Functions that give 2, each with a change after which it gives 5."""
    module, weight = types.ModuleType("settings"), nn.Parameter(gs.ones(1))
    entries, table = {"k": 2.0}, np.array([(2.0,)], [("k", "f8")])

    class Base:
        k = 2.0

        def __init__(self):
            self.value = entries["k"]

    class Derived(Base):
        pass

    @functools.singledispatch
    def dispatched(x):
        raise TypeError

    dispatched.register(int, lambda x: entries["k"])
    item, vectorized = Base(), np.vectorize(lambda x: entries["k"])
    module.k = weight.k = 2.0
    keyed, members, objects, row = {item: 1}, {item}, np.array([item]), table[0]
    chain, proxy = collections.ChainMap({}, entries), types.MappingProxyType(entries)
    own = type("Own", (collections.UserDict,), {})(k=2.0)
    masked = np.ma.masked_array([2.0, 8.0], [False, True])

    variable, packed = contextvars.ContextVar("k", default=2.0), array.array("d", [2.0])
    matrix, law = sparse.csr_array([[2.0]]), stats.norm(2.0)

    class Child(Base):
        __slots__ = ("slot",)

        def inherited(self):
            return super().k

        @property
        def computed(self):
            return entries["k"]

        def __add__(self, other):
            return entries["k"] + other

    @dataclasses.dataclass(frozen=True)
    class Record:
        k: float = dataclasses.field(default_factory=lambda: entries["k"])

    class Choice(enum.Enum):
        ONLY = 1

        def k(self):
            return entries["k"]

    def matched():
        match item:
            case Base(k=k):
                return k

    def generated():
        yield entries["k"]

    @functools.cache
    def remembered():
        return entries["k"]

    child, scope = Child(), {"entries": entries, "item": item, "scale": 2.0}
    child.slot, pair = 2.0, [[], []]
    exec("def by_item(): return entries['k']\ndef by_name(): return scale", scope)

    def setter(holder):
        return lambda: setattr(holder, "k", 5.0)

    def update():
        entries["k"] = 5.0

    return [
        (lambda: getattr(module, "k", 1.0), setter(module)),
        (lambda: getattr(module, "later", 2.0), lambda: setattr(module, "later", 5.0)),
        (lambda: Derived.k, setter(Derived)),
        (lambda: weight.k, setter(weight)),
        (lambda: Derived().value, update),
        (lambda: next(iter(keyed)).k, setter(item)),
        (lambda: next(iter(members)).k, setter(item)),
        (lambda: objects[0].k, setter(item)),
        (lambda: own["k"], lambda: own.update(k=5.0)),
        (lambda: chain["k"], update),
        (lambda: proxy["k"], update),
        (lambda: float(row["k"]), lambda: table["k"].fill(5.0)),
        (lambda: float(vectorized(1)), update),
        (lambda: dispatched(1), update),
        (lambda: float(masked.mean()), lambda: masked.mask.fill(False)),
        (variable.get, lambda: variable.set(5.0)),
        (lambda: packed[0], lambda: packed.insert(0, 5.0)),
        (lambda: float(os.getenv("GUARDED", "2")), lambda: os.environ.update(GUARDED="5")),
        (lambda: float(matrix.sum()), lambda: matrix.data.fill(5.0)),
        (lambda: float(law.mean()), lambda: setattr(law, "args", (5.0,))),
        (child.inherited, setter(Base)),
        (lambda: child.computed, update),
        (lambda: sum([child + 0]), update),
        (lambda: child.slot, lambda: setattr(child, "slot", 5.0)),
        (lambda: type(item).k * (item.__class__ is Base), setter(Base)),
        (lambda: getattr(item, "K".lower()), setter(item)),
        (lambda: copy.copy(item).value, lambda: setattr(item, "value", 5.0)),
        (lambda: Record().k, update),
        (lambda: Choice.ONLY.k(), update),
        (matched, setter(Base)),
        (lambda: 5 if pair[0] is pair[1] else 2, lambda: pair.__setitem__(0, pair[1])),
        (lambda: getattr(matched, "k", 2.0), setter(matched)),
        (lambda: getattr(weight, "later", 2.0), lambda: setattr(weight, "later", 5.0)),
        (lambda: max(generated()), update),
        (lambda: remembered(), lambda: (update(), remembered.cache_clear())),
        (scope["by_item"], update),
        (scope["by_name"], lambda: scope.update(scale=5.0)),
        (eval("lambda: item.k", scope), setter(item)),
    ]


@pytest.mark.parametrize("which", range(len(readers())))
def test_state_is_followed_however_it_is_held(which, monkeypatch):
    monkeypatch.setenv("GUARDED", "2")
    read, change = readers()[which]
    compiled = strict(lambda x: x * read())
    assert read() == compiled(gs.ones(())).item() == compiled(gs.ones(())).item() == 2
    assert len(compiled.used) == 1
    change()
    assert compiled(gs.ones(())).item() == 5


def test_a_value_kept_on_something_that_seems_fixed_is_followed(monkeypatch):
    Level = enum.Enum("Level", {"LOW": [2.0]})
    for holder in (Level.LOW, builtins, np):
        monkeypatch.setattr(holder, "gain", 2.0, raising=False)
    product = strict(
        lambda x: x * Level.LOW.gain * gain * np.gain * Level.LOW.value[0]  # noqa: F821
    )
    found = [product(gs.ones(())).item()]
    for holder in (Level.LOW, builtins, np):
        monkeypatch.setattr(holder, "gain", 1.0)
        found.append(product(gs.ones(())).item())
    Level.LOW.value[0] = 1.0
    assert [*found, product(gs.ones(())).item()] == [16, 8, 4, 2, 1]


def test_decimal_arithmetic_follows_its_context():
    third = gs.compile(lambda x: x * float(decimal.Decimal(1) / 3))
    with pytest.warns(match="runs eagerly"):
        for digits, expected in ((1, 0.3), (2, 0.33)):
            with decimal.localcontext(prec=digits):
                assert third(gs.ones((), dtype=gs.float64)).item() == expected


def test_a_users_module_is_not_taken_for_a_pack(monkeypatch):
    compiled = strict(lambda x: x * OPERATORS["scale"])
    compiled(gs.ones(()))
    monkeypatch.setitem(OPERATORS, "scale", 5.0)
    assert compiled(gs.ones(())).item() == 5


def noises():
    parent, law, points = np.random.default_rng(0), stats.norm(), stats.qmc.Halton(1)
    law.random_state = np.random.default_rng(0)
    return [
        lambda seed=None: np.random.default_rng(seed).normal(),
        lambda: np.random.RandomState().randn(),
        lambda: random.Random().random(),
        lambda: parent.spawn(1)[0].normal(),
        lambda: float(law.rvs()),
        lambda: float(points.random(1)[0, 0]),
    ]


@pytest.mark.parametrize("which", range(6))
def test_noise_from_any_generator_is_fresh_on_each_call(which):
    noise = noises()[which]
    compiled = gs.compile(lambda x: x + noise())
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert len({compiled(np.zeros(1))[0] for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "noise",
    [
        lambda seed: np.random.default_rng(seed).normal(),
        lambda seed: np.random.RandomState(seed).randn(),
        lambda seed: stats.qmc.Halton(1, seed=seed).random(1)[0, 0],
    ],
)
def test_a_generator_with_a_seed_is_a_constant(noise):
    assert strict(lambda x, seed: x + noise(seed))(np.zeros(1), 3) == noise(3)


def test_an_array_that_meets_a_tensor_gives_a_tensor():
    def function(data, x):
        mixed = data * x, np.multiply(data, x), np.concatenate([data, x]), np.where(data > 0, x, 0)
        return [tensor.std() for tensor in mixed]

    arguments = np.arange(3.0), leaf(1, 2, 4)
    assert [t.item() for t in strict(function)(*arguments)] == pytest.approx(
        [t.item() for t in function(*arguments)]
    )
    value, _ = gs.func.value_and_grad(lambda data: (data * arguments[1]).std())(arguments[0])
    assert value.item() == pytest.approx(np.std([0, 2, 8], ddof=1))


def test_archives_and_sparse_matrices_may_be_captured(tmp_path):
    np.savez(tmp_path / "data.npz", k=2.0)
    matrix = sparse.dok_array(np.eye(2))
    with np.load(tmp_path / "data.npz") as archive:
        compiled = gs.compile(lambda x: x * archive["k"] * matrix[0, 0])
        with warnings.catch_warnings(action="ignore"):
            assert compiled(np.ones(1)) == 2
            matrix[0, 0] = 3
            assert compiled(np.ones(1)) == 6


def test_a_key_is_not_taken_for_an_attribute():
    state = types.SimpleNamespace(loss=0, scale=2)
    compiled = strict(lambda x: {"loss": x * state.scale})
    for step in range(3):
        state.loss = step
        assert compiled(gs.ones(()))["loss"].item() == 2
    assert len(compiled.used) == 1


def test_a_compiled_module_runs_the_modules_own_hooks_and_forward():
    model = nn.Identity()
    gains = {model: 3}
    model.register_forward_hook(lambda module, inputs, output: output * gains.get(module, 1))
    compiled = strict(model).eval()
    assert compiled(leaf(1)).grad_fn.name() == "CompiledBackward" and not model.training
    compiled.forward = lambda x, inner=compiled.forward: inner(x) + 1
    twin = copy.copy(compiled)
    twin.forward = abs
    assert (compiled(leaf(1)).item(), model(leaf(1)).item(), twin(leaf(-1)).item()) == (6, 6, 1)


def test_a_parameter_that_is_frozen_for_the_call_gets_no_gradient():
    weight = leaf(3)

    def function(x):
        weight.requires_grad_(False)
        result = (weight * x).sum()
        weight.requires_grad_(True)
        return result

    strict(function)(x := leaf(1)).backward()
    assert (weight.grad, x.grad.item()) == (None, 3)


def test_a_gradient_inside_follows_the_history_between_inputs():
    def flux(x, u):
        return gs.autograd.grad((u * x).sum(), x, create_graph=True)[0]

    x = leaf(1, 2)
    assert strict(flux)(x, leaf(5, 7) * 1).tolist() == [5, 7]
    assert strict(flux)(x, x).tolist() == [2, 4]
    compiled = gs.compile(flux)
    compiled(x, leaf(5, 7) * 1)
    with pytest.warns(UserWarning, match="from which another was computed"):
        assert compiled(x, x**2).tolist() == [3, 12]


def test_tensors_keep_their_identity_and_their_class():
    known = leaf(1)
    compiled = strict(lambda a, b: a * (1 + 2 * (a is b) + 4 * (a is known) + 0 * known))
    other = leaf(1)
    pairs = (other, leaf(1)), (other, other), (known, other), (other, leaf(1))
    assert [compiled(*pair).item() for pair in pairs] == [1, 3, 5, 1]
    compiled = strict(lambda p: p * (2 if isinstance(p, nn.Parameter) else 3))
    assert [compiled(p).item() for p in (nn.Parameter(other), other)] == [2, 3]


def test_a_size_that_is_used_as_a_key_is_checked():
    compiled = strict(lambda x: x.max() * {1: 5.0, 2: 7.0}.get(x[x > 0].numel(), 1.0))
    assert [compiled(gs.tensor([1.0, sign])).item() for sign in (-1, 1)] == [5, 7]


def test_code_that_converts_ndarrays_itself_still_does():
    def spread(x, data):
        return x * (gs.from_numpy(data) if isinstance(data, np.ndarray) else data).std()

    with pytest.warns(UserWarning, match="ndarray"):
        assert_allclose(gs.compile(spread)(gs.ones(()), np.arange(3.0)).item(), 1)


def test_a_write_to_an_argument_that_is_also_captured_shows_in_both():
    captured = np.ones(2)

    def function(u):
        u += 1
        return (u * captured).sum()

    with pytest.warns(UserWarning, match="shares memory"):
        assert gs.compile(function)(captured) == 8


def test_state_that_is_filled_in_once_is_traced_from_the_second_call():
    class Lazy(nn.Module):
        mask = None

        def forward(self, x):
            if self.mask is None:
                self.mask = gs.ones(1) * 3
            return x * self.mask

    compiled = gs.compile(Lazy())
    with warnings.catch_warnings(action="error"):
        results = [compiled(leaf(1)) for _ in range(2)]
    assert [(r.item(), r.grad_fn.name()) for r in results][1] == (3, "CompiledBackward")


def test_a_compiled_module_is_the_module_in_all_but_speed():
    model = nn.Sequential(nn.Linear(1, 1), nn.LeakyReLU())
    compiled, x = strict(model), gs.ones(1)
    assert isinstance(compiled, nn.Sequential) and len(compiled[:1]) == 1
    assert [name for name, _ in compiled.named_parameters()] == ["0.weight", "0.bias"]
    assert list(nn.Sequential(compiled).state_dict()) == ["0.0.weight", "0.0.bias"]
    state = {"0.weight": gs.full((1, 1), -2.0), "0.bias": gs.zeros(1)}
    assert_allclose(gs.func.functional_call(compiled, state, (x,)).item(), -0.02)
    compiled.load_state_dict(state)
    compiled[1] = nn.Identity()
    compiled.note = 3
    assert (compiled(x).item(), model(x).item(), model.note) == (-2, -2, 3)
    assert "def forward" in compiled.source()
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        twin(x).backward()
        assert (twin[0].weight.grad.item(), model[0].weight.grad) == (1, None)


def test_a_copy_of_a_model_with_a_compiled_method_runs_the_copy():
    model = nn.Linear(1, 1)
    model.forward = strict(model.forward)
    twin = copy.deepcopy(model)
    twin(gs.ones(1)).backward()
    assert (twin.weight.grad.item(), model.weight.grad) == (1, None)


def test_a_compiled_method_is_bound():
    class Scaler:
        factor = 3

        @gs.compile
        @gs.compile
        def scaled(self, x):
            return x * self.factor

    assert Scaler().scaled(gs.ones(())).item() == 3


def test_the_gradient_of_a_result_that_feeds_another_is_refused():
    features, score = strict(lambda x: (y := x.sin(), (y * y).sum()))(leaf(1))
    score.retain_grad()
    for ask in (
        features.retain_grad,
        lambda: features.register_hook(print),
        lambda: gs.autograd.grad(score, features, materialize_grads=True),
    ):
        with pytest.raises(RuntimeError, match="computes another from it"):
            ask()


def test_a_result_that_is_a_clone_may_be_written_to(backend):
    result = strict(lambda x: x.exp().clone(), backend=backend)(x := leaf(0, 0))
    result.mul_(3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_float_of_a_tensor_that_requires_grad_raises():
    with pytest.raises(RuntimeError, match="gives a constant"):
        gs.compile(lambda x: x * float(x))(leaf(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda v: (np.concatenate([np.outer(v, v)[v > 0], np.outer(v, v)]) ** 2).sum(),
        lambda v: (np.stack([v[v > 0], v[v > 0] ** 2], 1) ** 2).mean(),
        lambda v: np.linalg.inv(np.diag(v[v > 0])).sum(),
        lambda v: (np.delete(v, np.nonzero(v > 0)[0]) ** 2).sum(),
    ],
)
def test_one_export_serves_every_size_that_depends_on_values(function):
    exec(gs.export(function, np.array([1.0, -1.0, -2.0])), module := {})
    point = np.array([3.0, -0.5, 4.0])
    value, (gradient,) = module["value_and_grad"](point)
    steps = [function(point + step) - function(point - step) for step in 1e-6 * np.eye(3)]
    assert_allclose([value, *gradient], [function(point), *np.divide(steps, 2e-6)], 1e-6, 1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: (np.arange(v[v > 0].size) * v[v > 0]).sum(),
        lambda v: np.delete(v[v > 0], 0).sum(),
        lambda v: np.concatenate([v, [v[v > 0].size]]).sum(),
        lambda v: v.sum() * float(f"{v[v > 0].size}"),
    ],
)
def test_a_size_that_plain_code_is_told_is_checked(function):
    compiled = strict(function)
    for point in np.array([[1.0, -1.0, 2.0], [3.0, 5.0, 4.0], [-1.0, -2.0, 7.0]]):
        assert compiled(point) == function(point)


def test_what_an_enum_or_a_number_of_the_user_s_holds_is_read_afresh():
    class Planet(enum.Enum):
        EARTH = 2.0

        def __init__(self, mass):
            self._mass = mass

    class Length(float):
        unit = 3.0

    length = Length(1)
    compiled = strict(lambda x: x * Planet.EARTH._mass * length.unit)
    assert compiled(leaf(1)).item() == 6
    Planet.EARTH._mass = 5.0
    assert compiled(leaf(1)).item() == 15
    Length.unit = 7.0
    assert compiled(leaf(1)).item() == 35
    length.unit = 1.0
    assert compiled(leaf(1)).item() == 5


def test_containers_that_compare_equal_are_told_apart():
    state = {"recent": collections.deque([1], 3), "table": {1: None}}
    compiled = strict(lambda x: x * state["recent"].maxlen * len(str(*state["table"])))
    assert compiled(leaf(1)).item() == 3
    state["recent"] = collections.deque([1], 4)
    assert compiled(leaf(1)).item() == 4
    state["table"] = {1.0: None}
    assert compiled(leaf(1)).item() == 12
