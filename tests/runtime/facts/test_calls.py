"""`verify` checks every entry's facts on its samples. These tests go beyond the samples."""

import random

import numpy as np
import pytest

from runtime.facts import Facts, Typed, Unknown, may_alias, widened
from runtime.facts.notation import notation_of
from runtime.operators import registry

F8 = np.dtype(np.float64)


def operator(name):
    found = registry.built_in().operators(name.partition(".")[0])
    return next(each for each in found if each.schema.startswith(f"{name}("))


def typed(*shape, dtype=F8):
    return Typed(shape, np.dtype(dtype))


def random_key(choose, shape):
    key = []
    for size in shape[: choose.randint(0, len(shape))]:
        ends = [choose.choice([None, *range(-5, 6)]) for _ in range(2)]
        part = slice(*ends, choose.choice([None, 1, 2, -1]))
        key += [None] * (choose.random() < 0.2)
        key.append(choose.choice([part, slice(None), choose.randrange(size)]))
    return (*key, ...) if choose.random() < 0.3 else tuple(key)


def random_indices(choose, shape):
    def index(size):
        one = np.arange(size) == 0
        return choose.choice([None, one, *(np.zeros(s, int) for s in [(), (1,), (5, 1)])])

    return [index(size) for size in shape[: choose.randint(1, len(shape))]]


@pytest.mark.parametrize("name, draw", [("_slice", random_key), ("index", random_indices)])
def test_subscripts_give_numpys_shapes_and_label_the_axes_that_they_leave_alone(name, draw):
    choose, shape = random.Random(0), (2, 3, 4, 6)
    places = np.indices(shape)
    for _ in range(300):
        key = draw(choose, shape)
        facts = Facts(operator(name), [typed(*shape), key])
        spelled = key if name == "_slice" else tuple(slice(None) if i is None else i for i in key)
        expected = places[0][spelled].shape
        pairs = zip(facts.shapes[0], expected, strict=True)
        assert all(isinstance(size, Unknown) or size == length for size, length in pairs), key
        for axis, label in enumerate(facts.inputs[0]):
            if label is not None:
                own = np.indices(expected)[facts.outputs[0].index(label)]
                assert np.array_equal(places[axis][spelled], own), key


def test_a_size_that_a_mask_counts_names_that_mask():
    mask = typed(3, 4, dtype=bool)
    rows, count = Facts(operator("index"), [typed(2, 3, 4), [None, mask]]).shapes[0]
    assert rows == 2 and count.masks == (mask,)


def test_symbols_are_passed_on_and_compared_only_by_the_caller():
    n, k, other, compared = object(), object(), object(), []

    def equal(first, second):
        compared.append((first, second))
        return True

    facts = Facts(operator("matmul"), [typed(5, n, k), typed(other, 2)], equal)
    assert facts.shapes == ((5, n, 2),) and compared == [(k, other)]
    assert facts.combined == {facts.inputs[1][0]}


@pytest.mark.parametrize(
    "name, arguments, shapes",
    [
        ("transpose", [typed(2, 3), 1, -1], [(2, 3)]),
        ("transpose", [typed(), 0, -1], [()]),
        ("topk", [typed(), 0, 0, True, True], [(0,), (0,)]),
        ("unfold", [typed(7, 2), -2, 3, 2], [(3, 2, 3)]),
        ("sum", [typed(2, 3), (), True, None], [(1, 1)]),
        ("all", [typed(2, 3), (), False], [(2, 3)]),
        ("flip", [typed(2, 3), ()], [(2, 3)]),
        ("split_with_sizes", [typed(2, 5), (), 1], []),
        ("_svd", [typed(7, 5, 3), True], [(7, 5, 3), (7, 3), (7, 3, 3), (7, 5, 2), (7, 3, 0)]),
    ],
)
def test_shapes_at_the_edges(name, arguments, shapes):
    assert list(Facts(operator(name), arguments).shapes) == shapes


def test_a_new_axis_shifts_options_and_lines_operands_up():
    wide, label = widened(Facts(operator("sum"), [typed(2, 3), None, False, None]), 5)
    assert wide.arguments[1] == (1, 2) and wide.shapes == ((5,),) and wide.outputs == ((label,),)
    wide, _ = widened(Facts(operator("mul.Tensor"), [typed(2, 3), typed(3)]), 5)
    assert [tensor.shape for _, tensor in wide.tensors] == [(5, 2, 3), (5, 1, 3)]


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("softmax", [typed(), 0, None]),
        ("argmax", [typed(2, 3), None, False]),
        ("roll", [typed(2, 3), (1,), None]),
        ("one_hot", [typed(4, dtype=int), -1]),
    ],
)
def test_a_call_that_would_mix_the_members_of_a_batch_is_not_widened(name, arguments):
    assert widened(Facts(operator(name), arguments), 5) is None


def test_only_a_result_that_is_sure_to_be_new_cannot_alias():
    assert not any(may_alias(operator(name)) for name in ("exp", "add.Tensor", "cat"))
    assert all(may_alias(operator(name)) for name in ("reshape", "_spread", "_finite"))


def test_every_built_in_forward_states_or_implies_its_axes():
    pack = registry.built_in()
    kernels = [each for name in pack.functions for each in pack.operators(name) if each.forward]
    silent = [each.name for each in kernels if notation_of(each) is None]
    assert len(kernels) > 500 and not silent
