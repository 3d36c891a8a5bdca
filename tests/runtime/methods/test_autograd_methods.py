import copy
import pickle

import pytest

import gradsmith as gs
from runtime.tensor import Parameter


def leaf(*values):
    return gs.tensor(values, requires_grad=True)


def test_only_a_floating_leaf_can_switch_requires_grad():
    with pytest.raises(RuntimeError, match="floating-point"):
        gs.tensor([1]).requires_grad_()
    with pytest.raises(RuntimeError, match="detach"):
        (leaf(1.0) * 2).requires_grad = False


def test_hooks_survive_freezing_and_thawing():
    x = leaf(1.0)
    x.register_hook(lambda grad: grad * 10)
    x.requires_grad_(False).requires_grad_(True)
    x.sum().backward()
    assert x.grad.tolist() == [10]


def test_a_view_that_starts_to_require_grad_is_a_leaf():
    row = gs.ones(2, 2)[0].requires_grad_()
    (row * 3).sum().backward()
    assert row.is_leaf and row.grad_fn is None and row.grad.tolist() == [3, 3]


@pytest.mark.parametrize("grad", [gs.ones(3), gs.ones(2).double(), [1.0, 1.0]])
def test_grad_must_match_its_tensor(grad):
    with pytest.raises(RuntimeError, match=r"\.grad must be"):
        leaf(1.0, 2.0).grad = grad


def test_detach_shares_memory_and_the_version_check():
    x = leaf(2.0)[0] * 1
    square = x * x
    x.detach().add_(1)
    assert x.item() == 3 and x._version == 1
    with pytest.raises(RuntimeError, match="version"):
        square.backward()


def test_new_data_may_change_the_shape_and_dtype_of_a_leaf():
    x = leaf(1.0)
    x.data = gs.ones(2, dtype=gs.float64)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2] and x.grad.dtype is gs.float64


def test_new_data_must_suit_the_graph():
    with pytest.raises(RuntimeError, match="computed tensor"):
        (leaf(1.0) * 2).data = gs.ones(2)
    with pytest.raises(RuntimeError, match="floating-point"):
        leaf(1.0).data = gs.tensor([1])


def test_an_update_through_data_keeps_the_leaf():
    x = leaf(1.0)
    x.data -= 0.25
    assert x.is_leaf and x.requires_grad and x.tolist() == [0.75]


def test_base_and_output_number():
    x = leaf(1.0, 2.0, 3.0) * 1
    second = x[1:].split(1)[1]
    assert second._base is x and second.output_nr == 1 and x._base is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_keeps_class_attributes_and_ties_but_not_memory(duplicate):
    weight = Parameter(gs.ones(2))
    weight.note = "tied"
    first, second = duplicate([weight, weight])
    assert first is second and type(first) is Parameter and first.note == "tied"
    first.data.mul_(3)
    (first * first).sum().backward()
    assert first.grad.tolist() == [6, 6] and weight.tolist() == [1, 1] and weight.grad is None


def test_a_shallow_copy_of_a_computed_tensor_keeps_its_graph():
    x = gs.tensor(2.0, requires_grad=True)
    (copy.copy(x * 3) + x).backward()
    assert x.grad.item() == 4 and copy.copy(x).is_leaf
    assert gs.func.grad(lambda x: copy.copy(x) * 3 + x)(gs.tensor(2.0)).item() == 4


def test_deep_copying_a_computed_tensor_is_an_error():
    with pytest.raises(RuntimeError, match="only a leaf"):
        copy.deepcopy(leaf(1.0) * 2)
