import numpy as np
import pytest

import gradsmith as gs


def grid(*shape):
    return gs.arange(float(np.prod(shape)), dtype=gs.float64).reshape(shape).clone()


def test_ints_select_before_tensors_index():
    assert grid(2, 3, 4)[0, :, [0, 1]].tolist() == [[0, 1], [4, 5], [8, 9]]


@pytest.mark.parametrize("key", [1, (1,), np.int64(1), gs.tensor(1), slice(gs.tensor(1), 2)])
def test_a_position_is_a_view(key):
    x = grid(3)
    x[key].fill_(7)
    assert x.tolist() == [0, 7, 2]


def test_negative_steps_are_differentiable_views():
    x = grid(4).requires_grad_()
    x[::-2].backward(gs.tensor([1.0, 10.0]).double())
    assert x.grad.tolist() == [0, 10, 0, 1]


@pytest.mark.parametrize("index", [[0, 0], np.array([0, 0])])
def test_a_list_or_ndarray_index_is_copied(index):
    x = grid(2).requires_grad_()
    picked = x[index]
    index[0] = 1
    picked.sum().backward()
    assert x.grad.tolist() == [2, 0]


def test_changing_an_index_tensor_before_backward_is_an_error():
    x, index = grid(2).requires_grad_(), gs.tensor([0, 0])
    picked = x[index]
    index[0] = 1
    with pytest.raises(RuntimeError):
        picked.sum().backward()


@pytest.mark.parametrize(
    "key",
    [2, -3, (0, 0, 0), [0, 2], 0.5, "a", gs.tensor([0.0]), gs.tensor([True]), (..., 0, ...)],
    ids=repr,
)
def test_a_bad_subscript_is_an_index_error_and_writes_nothing(key):
    x = grid(2, 3)
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 9
    assert x.equal(grid(2, 3)) and x._version == 0


@pytest.mark.parametrize("value", [gs.ones(2), 1j, gs.ones(3, dtype=gs.cfloat), "a", None])
def test_a_value_that_does_not_fit_writes_nothing(value):
    x = grid(2, 3)
    with pytest.raises(RuntimeError, match="assignment"):
        x[0] = value
    assert x.equal(grid(2, 3))


def test_assignment_keeps_every_digit_of_a_python_float():
    x = grid(2)
    x[0] = 0.1
    x[1:] = [0.3]
    assert x.tolist() == [0.1, 0.3]


WRITES = {
    "subscript": lambda x, at, values: x.__setitem__(at, values) or x,
    "index_put": lambda x, at, values: x.index_put((at,), values),
    "index_put_": lambda x, at, values: x.index_put_((at,), values),
    "index_copy": lambda x, at, values: x.index_copy(0, at, values),
    "scatter": lambda x, at, values: x.scatter(0, at, values),
    "scatter_": lambda x, at, values: x.scatter_(0, at, values),
    "put": lambda x, at, values: x.put(at, values),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_of_two_writes_to_one_place_only_the_last_gets_a_gradient(write, create_graph):
    values = gs.tensor([4.0, 5.0, 6.0], requires_grad=True)
    result = WRITES[write](gs.zeros(3), gs.tensor([1, 2, 1]), values)
    (grad,) = gs.autograd.grad(result, values, gs.tensor([1.0, 10.0, 100.0]), None, create_graph)
    assert result.tolist() == [0, 6, 5] and grad.tolist() == [0, 100, 10]


def test_accumulating_counts_every_duplicate():
    values = gs.tensor([4.0, 5.0, 6.0], requires_grad=True)
    result = gs.ones(3).index_put_((gs.tensor([1, 2, 1]),), values, accumulate=True)
    result.backward(gs.tensor([1.0, 10.0, 100.0]))
    assert result.tolist() == [1, 11, 6] and values.grad.tolist() == [10, 100, 10]


AT_INDEX = {
    "gather": lambda x, at: x.gather(0, at),
    "index_select": lambda x, at: x.index_select(0, at),
    "index_add": lambda x, at: x.index_add(0, at, x[:1]),
    "index_copy": lambda x, at: x.index_copy(0, at, x[:1]),
    "scatter": lambda x, at: x.scatter(0, at, 1.0),
    "scatter_add": lambda x, at: x.scatter_add(0, at, x),
    "scatter_reduce": lambda x, at: x.scatter_reduce(0, at, x, "amax"),
}


@pytest.mark.parametrize("position", [3, -1, 0.0, True])
@pytest.mark.parametrize("name", AT_INDEX)
def test_an_index_out_of_range_or_not_an_integer_is_an_error(name, position):
    with pytest.raises(RuntimeError, match=f"{name}: .*(out of range|integers)"):
        AT_INDEX[name](grid(3), gs.tensor([position]))


def test_gather_does_not_run_into_the_next_row():
    with pytest.raises(IndexError, match="index 3 is out of range for size 3"):
        grid(2, 3).gather(1, gs.tensor([[3], [0]]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.transpose(0, 2),
        lambda x: x.permute(0, 2),
        lambda x: x.squeeze(2),
        lambda x: x.unsqueeze(-4),
        lambda x: x.flatten(2),
        lambda x: x.select(2, 0),
        lambda x: x.narrow(-3, 0, 1),
        lambda x: x.unbind(2),
        lambda x: x.split(1, 2),
        lambda x: x.flip(2),
        lambda x: x.roll(1, 2),
        lambda x: x.diagonal(0, 0, 2),
        lambda x: x.movedim(2, 0),
        lambda x: x.unfold(2, 1, 1),
        lambda x: x.index_select(2, gs.tensor([0])),
        lambda x: x.gather(2, gs.tensor([[0]])),
        lambda x: x.repeat_interleave(2, 2),
        lambda x: x.unique(dim=2),
        lambda x: gs.cat([x, x], 2),
        lambda x: gs.stack([x, x], 3),
    ],
)
def test_a_dimension_out_of_range_is_an_error(call):
    with pytest.raises(IndexError):
        call(grid(2, 3))


def test_a_scattered_product_has_exact_second_derivatives_at_two_zeros():
    values = gs.tensor([0.0, 7.0, 0.0], requires_grad=True)
    product = gs.ones(1).scatter_reduce(0, gs.tensor([0, 0, 0]), values, "prod")
    (slope,) = gs.autograd.grad(product.sum(), values, create_graph=True)
    assert gs.autograd.grad(slope[0], values)[0].tolist() == [0, 0, 7]


def test_an_excluded_element_takes_no_share_of_a_tied_maximum():
    start = gs.tensor([2.0, 5.0], requires_grad=True)
    values = gs.tensor([2.0, 2.0], requires_grad=True)
    start.scatter_reduce(0, gs.tensor([0, 0]), values, "amax", include_self=False).sum().backward()
    assert start.grad.tolist() == [0, 1] and values.grad.tolist() == [0.5, 0.5]


def test_iteration_gives_differentiable_rows():
    x = grid(3, 2).requires_grad_()
    sum(weight * row.sum() for weight, row in enumerate(x)).backward()
    assert x.grad.tolist() == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0, 0])


def test_unique_keeps_the_graph():
    x = gs.tensor([3.0, 1.0, 3.0], requires_grad=True)
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
    values.backward(gs.tensor([10.0, 20.0]))
    assert (inverse.tolist(), counts.tolist(), x.grad.tolist()) == ([1, 0, 1], [1, 2], [20, 10, 0])


def test_tensor_split_tells_a_count_from_positions():
    x = grid(6)
    assert [len(part) for part in x.tensor_split(gs.tensor(2))] == [3, 3]
    assert [len(part) for part in x.tensor_split(gs.tensor([2]))] == [2, 4]


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_an_expanded_index_acts_like_its_copy(dim):
    spread = gs.tensor([2, 0, 2]).view(3, 1, 1).movedim(0, dim).expand(3, 3, 3)
    results = []
    for index in (spread, spread.clone()):
        x = grid(3, 3, 3).requires_grad_()
        y = x.gather(dim, index) * x.scatter_add(dim, index, x * x)
        results.append((y.tolist(), gs.autograd.grad(y, x, x.detach())[0].tolist()))
    assert results[0] == results[1]


def test_a_few_elements_are_gathered_from_a_transpose():
    x = grid(20, 10).requires_grad_()
    picked = x.t().gather(1, gs.tensor([[3], [19]]))
    (picked.sum() + (x.t() * 2).sum()).backward()
    assert picked.tolist() == [[30], [191]]
    assert (x.grad == 3).nonzero().tolist() == [[3, 0], [19, 1]]
