"""Indexing and searching against PyTorch."""

import numpy as np
import pytest

import gradsmith as gs

NAMES = """
    __getitem__ argwhere bincount bucketize diagonal_scatter gather index_add index_fill
    index_put index_reduce index_select isin masked_scatter masked_select nonzero put scatter
    scatter_add scatter_reduce searchsorted select_scatter slice_scatter take take_along_dim unique
    unique_consecutive
""".split()
DTYPES = ("float64", "float32", "complex64", "int64", "bool")
SHAPE = (3, 4, 3, 2)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sweep
def test_agrees_with_pytorch(oracle, name):
    oracle.check(name, dtypes=DTYPES)


def test_index_copy_agrees_with_pytorch_where_no_index_repeats(oracle):
    """PyTorch gives a gradient to values that were overwritten."""

    def distinct(lib, tensor, dim, index, source):
        reversed_order = lib.arange(index.numel()).flip(0).reshape(index.shape)
        return lib.index_copy(tensor, dim, reversed_order, source)

    oracle.check("index_copy", call=distinct, dtypes=DTYPES)


def random_subscript(rng):
    """A subscript for SHAPE, with ndarrays for tensors. It may be out of range or not broadcast."""
    makers = [
        lambda n: int(rng.integers(-n, n + 1)),
        lambda n: slice(None),
        lambda n: slice(int(rng.integers(-n, n)), None, int(rng.integers(1, 3))),
        lambda n: rng.integers(-n, n, 2),
        lambda n: rng.integers(-n, n, (2, 1)).tolist(),
        lambda n: np.array(rng.integers(-n, n)),
        lambda n: rng.permutation(n) < 2,
    ]
    items = [makers[rng.integers(len(makers))](n) for n in SHAPE[: rng.integers(5)]]
    for extra in (None, ..., True):
        if rng.random() < 0.25:
            items.insert(rng.integers(len(items) + 1), extra)
    return items


def read_and_write(lib, items):
    key = tuple(lib.tensor(item) if isinstance(item, np.ndarray) else item for item in items)
    x = lib.arange(72.0).reshape(SHAPE).requires_grad_()
    part = x[key]
    (part * lib.arange(part.numel()).reshape(part.shape)).sum().backward()
    written = lib.zeros(SHAPE)
    written[key] = part.detach()
    return part.shape, part.tolist(), x.grad.tolist(), written.tolist()


def test_random_subscripts_read_and_write_as_in_pytorch():
    torch = pytest.importorskip("torch")
    rng, agreed = np.random.default_rng(0), 0
    for _ in range(600):
        items = random_subscript(rng)
        try:
            expected = read_and_write(torch, items)
        except IndexError:
            with pytest.raises(IndexError):
                read_and_write(gs, items)
        else:
            assert read_and_write(gs, items) == expected, items
            agreed += 1
    assert agreed > 300
