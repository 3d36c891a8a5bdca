"""A write through each view operator, against finite differences."""

import pytest

import gradsmith as gs

VIEWS = {
    "slice": lambda x: x[::-1, 1:, None],
    "element": lambda x: x[1, 2],
    "view": lambda x: x.view(2, 6)[1],
    "flatten": lambda x: x.flatten()[3:7],
    "unflatten": lambda x: x.unflatten(1, (2, 2))[..., 0],
    "squeeze": lambda x: x[:1].squeeze().unsqueeze(1),
    "transpose": lambda x: x.t()[1],
    "permute": lambda x: x.T.permute(1, 0).movedim(0, 1),
    "expand": lambda x: x[0].expand(1, 4),
    "diagonal": lambda x: x.diagonal(1),
    "unfold": lambda x: x.unfold(1, 2, 2),
    "spaced windows": lambda x: x.unfold(0, 1, 2),
    "split": lambda x: x.split(3, 1)[1],
    "unbind": lambda x: x.unbind(1)[2],
    "narrow": lambda x: x.narrow(1, -3, 2).select(0, 1),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_reaches_the_base_and_its_derivatives(name):
    def written(x, scale):
        base = x * x
        VIEWS[name](base).mul_(scale)
        return base

    gs.manual_seed(0)
    x = gs.rand(3, 4, dtype=gs.float64, requires_grad=True)
    scale = gs.tensor(3.0, dtype=gs.float64, requires_grad=True)
    assert gs.allclose(VIEWS[name](written(x, scale)), VIEWS[name](x * x * 3))
    assert gs.autograd.gradcheck(written, (x, scale), check_forward_ad=True)
    assert gs.autograd.gradgradcheck(written, (x, scale))


@pytest.mark.parametrize("view", [lambda x: x.expand(2, 4), lambda x: x.unfold(0, 2, 1)])
def test_overlapping_elements_cannot_be_written(view):
    x = gs.ones(4)
    with pytest.raises(RuntimeError, match="one in memory"):
        view(x).add_(1)
    assert x.tolist() == [1, 1, 1, 1]
