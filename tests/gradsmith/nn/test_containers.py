"""Containers and the tree of modules, each use against PyTorch's."""

import pytest

import gradsmith as gs

torch = pytest.importorskip("torch")


def weight(lib, size):
    return lib.nn.Parameter(lib.full((size,), float(size)))


def contents(module):
    """The name and type of each member, and the name and shape of each tensor."""
    members = [(name, type(member).__name__) for name, member in module.named_modules()]
    return members, [(name, tuple(value.shape)) for name, value in module.state_dict().items()]


def sequences_are_joined_and_repeated(lib):
    nn = lib.nn
    chain = nn.Sequential(nn.Linear(1, 2)) + nn.Sequential(nn.ReLU(), nn.Linear(2, 1))
    chain += nn.Sequential(nn.Tanh())
    listed = nn.ModuleList([nn.Linear(3, 4)]) + nn.ModuleList([nn.ReLU()])
    listed += [nn.Linear(4, 5)]
    return contents(chain), contents(chain * 2), contents(listed)


def parameter_lists_are_indexed_and_extended(lib):
    listed = lib.nn.ParameterList([weight(lib, 1), weight(lib, 2), weight(lib, 3)])
    listed[-1] = lib.ones(4)
    listed += [weight(lib, 5)]
    return len(listed), [p.tolist() for p in listed], contents(listed), contents(listed[1:3])


def parameter_dicts_have_defaults_and_copies(lib):
    named = lib.nn.ParameterDict({"a": weight(lib, 1)})
    kept, added = named.setdefault("a", weight(lib, 2)), named.setdefault("b", weight(lib, 3))
    copy = named.copy()
    named.clear()
    sizes = [(key, len(value)) for key, value in copy.items()]
    return len(kept), len(added), named.get("a", 7), copy.get("a") is kept, sizes, contents(named)


def members_are_reached_by_path(lib):
    nn = lib.nn
    model = nn.Sequential(nn.Sequential(nn.Linear(1, 2), nn.ReLU()), nn.BatchNorm1d(2))
    model.set_submodule("0.1", nn.Linear(2, 2))
    model[1].running_var = lib.full((2,), 3.0)
    buffers = [buffer.tolist() for buffer in model.buffers()]
    return contents(model), model.get_buffer("1.running_var").tolist(), buffers


def apply_visits_children_before_their_parent(lib):
    nn, seen = lib.nn, []
    model = nn.Sequential(nn.Sequential(nn.ReLU(), nn.Tanh()), nn.Sigmoid())
    model.apply(lambda module: seen.append(type(module).__name__))
    return seen, [type(module).__name__ for module in model.modules()]


@pytest.mark.parametrize(
    "use",
    [
        sequences_are_joined_and_repeated,
        parameter_lists_are_indexed_and_extended,
        parameter_dicts_have_defaults_and_copies,
        members_are_reached_by_path,
        apply_visits_children_before_their_parent,
    ],
)
def test_a_use_gives_what_pytorch_gives(use):
    assert use(gs) == use(torch)


def test_positions_follow_the_order_of_children_whatever_their_names():
    a, b, c = (gs.nn.Identity() for _ in range(3))
    layers = gs.nn.Sequential(a, b)
    delattr(layers, "0")
    layers.add_module("0", c)
    assert [layers[0], layers[1]] == [b, c]
    layers.insert(2, a)
    assert layers.pop(-1) is a and layers.append(a)[2] is a and list(layers) == [b, c, a]
