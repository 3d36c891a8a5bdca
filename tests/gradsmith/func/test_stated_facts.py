"""What an entry states gives a user's operator the rules that a built-in one has."""

import importlib
import sys

import numpy as np
import pytest

import gradsmith as gs
from codegen.cli import main
from gradsmith import func
from gradsmith._transforms import _switches
from runtime.autograd.batching import stacking, terms
from runtime.operators import registry

TABLE = """
- name: mirrored(Tensor self) -> Tensor
  forward: self[::-1]
  self: mirrored(grad)
  kind: [linear, copy]
  axes: (n)

- name: picked(Tensor self, Tensor?[] indices) -> Tensor
  forward: self[tuple(slice(None) if index is None else index for index in indices)]
  self: not_implemented("only its batching is tested")
  indices: non_differentiable
  axes: ..., (*_) -> ...[indices]

- name: halved(Tensor self) -> Tensor
  forward: self / 2
  self: halved(grad)
  kind: [pointwise, linear]

- name: stairs(Tensor self) -> Tensor
  forward: np.floor(2 * self)
  self: zeros_like(grad)
  kind: pointwise
  switch: step
"""


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stated")
    (folder / "ops.yaml").write_text(TABLE)
    assert main([str(folder / "ops.yaml"), "--out", str(folder / "stated_ops")]) == 0
    sys.path.insert(0, str(folder))
    yield importlib.import_module("stated_ops")
    sys.path.remove(str(folder))
    del registry.packs["stated_ops"]


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
def test_a_jacobian_through_a_copy_and_a_linear_map_makes_one_stack(pack, transform, monkeypatch):
    x, made, original = gs.linspace(0, 1, 24, dtype=gs.float64), [], terms._multiplied_out
    monkeypatch.setattr(terms, "_multiplied_out", lambda box: made.append(1) or original(box))
    monkeypatch.delattr(stacking.Stacking, "_stacks")
    jacobian = transform(lambda x: pack.halved(pack.mirrored(x.exp())))(x)
    np.testing.assert_allclose(jacobian.numpy(), np.diag(np.exp(x.numpy()) / 2)[::-1], 1e-12)
    assert len(made) == 1


def test_members_with_indices_of_their_own_need_no_loop(pack, monkeypatch):
    monkeypatch.delattr(stacking.Stacking, "looped")
    rows, picks = gs.arange(6.0).reshape(2, 3), gs.tensor([[2, 0], [1, 1]])
    found = func.vmap(lambda row, pick: pack.picked(row, [pick]))(rows, picks)
    assert found.tolist() == [[2, 0], [4, 4]]


def test_a_stated_switch_is_watched(pack):
    (stairs,), (halved,) = map(registry.packs["stated_ops"].operators, ("stairs", "halved"))
    x = gs.tensor([0.2, 0.7])
    assert _switches.kind_of(halved, [x], [pack.halved(x)]) is None
    assert _switches.kind_of(stairs, [x], [pack.stairs(x)]) is _switches.Kind.JUMP
    assert _switches.outcome_of(stairs, [x], [pack.stairs(x)]).tolist() == [0, 1]


def test_a_maximum_along_an_axis_switches_in_any_of_its_rows():
    (amax,) = registry.built_in().operators("amax")
    before, after = gs.tensor([[9.0, 0], [1, 2]]), gs.tensor([[9.0, 0], [2, 1]])
    outcomes = [_switches.outcome_of(amax, [x, (1,), False], [x.amax(1)]) for x in (before, after)]
    assert [outcome.tolist() for outcome in outcomes] == [[[1, 0], [0, 1]], [[1, 0], [1, 0]]]
