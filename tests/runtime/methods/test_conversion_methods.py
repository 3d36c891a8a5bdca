import math
import operator

import numpy as np
import pytest

import gradsmith as gs


def test_numpy_shares_memory_even_for_a_scalar():
    x = gs.tensor(1.0) + 1
    x.numpy()[...] = 5
    assert x.item() == 5


@pytest.mark.parametrize("convert", [np.asarray, np.array, np.from_dlpack, gs.Tensor.numpy])
def test_an_ndarray_cannot_cut_the_graph(convert):
    x = gs.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"detach\(\)\.numpy\(\)"):
        convert(x)
    with gs.no_grad():
        assert convert(x).tolist() == [1, 1]


def test_float_warns_where_it_cuts_the_graph_and_raises_in_a_transform():
    with pytest.warns(UserWarning, match="no gradient"):
        assert float(gs.tensor(2.0, requires_grad=True)) == 2
    with pytest.raises(RuntimeError, match="no gradient"):
        gs.func.grad(lambda x: x * math.sin(x))(gs.tensor(1.0))


def test_a_number_argument_cannot_cut_the_graph():
    with pytest.raises(RuntimeError, match="cut its gradient"):
        gs.full((2,), gs.tensor(3.0, requires_grad=True))
    assert gs.full((2,), gs.tensor(3.0)).tolist() == [3, 3]


def test_adding_into_an_ndarray_cannot_cut_the_graph():
    total = np.ones(2)
    total += gs.ones(2)
    with pytest.raises(RuntimeError, match="cut its gradient"):
        total += gs.ones(2, requires_grad=True)
    assert total.tolist() == [2, 2]


@pytest.mark.parametrize("convert", [bool, int, float, operator.index, gs.Tensor.item])
@pytest.mark.parametrize("size", [0, 2])
def test_only_one_element_is_a_number(convert, size):
    with pytest.raises(RuntimeError, match=rf"int64\[{size}\]"):
        convert(gs.ones(size, dtype=gs.long))


def test_format_of_a_scalar_is_its_number():
    loss = gs.tensor(0.25, requires_grad=True)
    assert f"{loss:.1%} {loss} {gs.ones(1)}" == "25.0% 0.25 tensor([1.])"


ARITHMETIC = "add sub mul truediv floordiv mod pow lt le gt ge eq ne".split()
BITWISE = "and_ or_ xor lshift rshift".split()


@pytest.mark.parametrize("other", [3, np.int64(3), np.array([3, 2]), gs.tensor([3, 2])], ids=type)
@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_operators_take_numbers_and_ndarrays_on_either_side(name, other):
    apply, values = getattr(operator, name), np.array([5, 2])
    for order in (1, -1):
        result = apply(*[gs.tensor(values), other][::order])
        assert isinstance(result, gs.Tensor)
        np.testing.assert_allclose(result.numpy(), apply(*[values, np.array(other)][::order]), 1e-6)


def test_foreign_operands_get_their_turn():
    class Foreign:
        def __rmul__(self, other):
            return "mine"

    assert gs.ones(1) * Foreign() == "mine"
    assert (gs.ones(1) == None) is False  # noqa: E711
    with pytest.raises(TypeError):
        gs.ones(1) + [1]


def test_tensors_hash_by_identity():
    first, second = gs.ones(2), gs.ones(2)
    assert {first: 1, second: 2}[second] == 2


def test_to_copies_only_when_it_must():
    x = gs.ones(2, requires_grad=True)
    assert x.to("cpu", gs.float32) is x and x.float() is x and x.to(x.device) is x
    assert x.to(copy=True).data_ptr() != x.data_ptr()
    assert x.to(gs.ones(1).double()).grad_fn is not None and not x.long().requires_grad
    with pytest.raises(RuntimeError, match="only device"):
        x.to("cuda")
    with pytest.raises(RuntimeError, match="only device"):
        x.cuda()


def test_view_refuses_a_layout_that_the_user_made():
    x = gs.ones(2, 3).t()
    assert x.stride() == (1, 3) and not x.is_contiguous()
    with pytest.raises(RuntimeError, match="reshape"):
        x.view(-1)
    assert x.contiguous().view(-1).stride() == (1,)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_view_of_a_column_major_result_is_refused_as_in_pytorch(requires_grad):
    result = gs.arange(6.0, requires_grad=requires_grad).view(2, 3).t() * 1
    with pytest.raises(RuntimeError, match="Use reshape"):
        result.view(-1)


def test_changing_shape_in_place_keeps_graph_and_base():
    x = gs.ones(2, 3, requires_grad=True)
    base = x * 1
    row = base[0]
    row.unsqueeze_(1).mul_(5)
    base.sum().backward()
    assert row.shape == (3, 1) and x.grad.tolist() == [[5, 5, 5], [1, 1, 1]]


def test_a_base_cannot_change_shape_under_a_view():
    base = gs.ones(2, 3, requires_grad=True) * 1
    row = base[0]
    base.mul_(2)
    with pytest.raises(RuntimeError, match="views were taken"):
        base.t_()
    assert row.tolist() == [2, 2, 2]


def test_methods_take_pytorchs_keywords():
    x = gs.ones(5).clone(memory_format=gs.preserve_format)
    assert [len(part) for part in x.split(split_size=2)] == [2, 2, 1]
    assert [len(part) for part in x.split(split_size=gs.tensor([1, 4]))] == [1, 4]
    assert x.view(size=(5, 1)).shape == (5, 1)
    with pytest.raises(RuntimeError, match="memory format"):
        x.clone(memory_format="channels_last")
