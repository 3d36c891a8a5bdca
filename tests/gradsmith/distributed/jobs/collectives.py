"""Each collective against one process that holds every rank's tensor, to second order."""

import numpy as np
from checking import RANK, SIZE, assert_close, raises, run

import gradsmith as gs
from gradsmith import distributed as dist
from gradsmith.distributed import functional as comm
from gradsmith.distributed._communication import groups


def blocks(tensor, dim):
    step = -(-tensor.size(dim) // SIZE)
    cuts = [min(step * rank, tensor.size(dim)) for rank in range(1, SIZE)]
    return tensor.tensor_split(cuts, dim)


def compare(collective, model, shapes=((5, 3),) * SIZE):
    """`model` maps the list of every rank's input to the list of every rank's output."""
    inputs = [gs.randn(shape, requires_grad=True) for shape in shapes]
    outputs = model([x.sin() for x in inputs])
    weights = [gs.randn(y.shape) for y in outputs]
    total = sum((y.square() * w).sum() for y, w in zip(outputs, weights, strict=True))
    first = gs.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
    second = gs.autograd.grad(sum(g.square().sum() for g in first), inputs, materialize_grads=True)
    x = inputs[RANK]
    y = collective(x.sin())
    assert_close(y, outputs[RANK])
    loss = (y.square() * weights[RANK]).sum()
    assert_close(gs.autograd.grad(loss, x, retain_graph=True)[0], first[RANK])
    (grad,) = gs.autograd.grad(loss, x, create_graph=True)
    assert_close(gs.autograd.grad(grad.square().sum(), x)[0], second[RANK])


def check_all_reduce():
    names = {"sum": gs.sum, "avg": gs.mean, "product": gs.prod, "max": gs.amax, "min": gs.amin}
    for op, reduce in names.items():
        compare(
            lambda x, op=op: comm.all_reduce(x, op),
            lambda xs, f=reduce: [f(gs.stack(xs), 0)] * SIZE,
        )
        assert_close(comm.all_reduce(gs.tensor(RANK + 1.0), op), reduce(gs.arange(1.0, 5), 0))


def check_all_gather_of_uneven_parts():
    shapes = [(2, size) for size in (3, 0, 1, 2)]
    compare(lambda x: comm.all_gather(x, -1), lambda xs: [gs.cat(xs, 1)] * SIZE, shapes)


def check_reduce_scatter():
    for dim in (0, 1):
        compare(lambda x, d=dim: comm.reduce_scatter(x, d), lambda xs, d=dim: blocks(sum(xs), d))


def check_all_to_all():
    for split, join in ((0, 0), (0, 1), (1, 0)):
        compare(
            lambda x, s=split, j=join: comm.all_to_all(x, s, j),
            lambda xs, s=split, j=join: [
                gs.cat([blocks(x, s)[r] for x in xs], j) for r in range(SIZE)
            ],
        )


def check_broadcast():
    compare(lambda x: comm.broadcast(x, 2), lambda xs: [xs[2]] * SIZE)


def check_forward_mode():
    _, tangent = gs.func.jvp(comm.all_reduce, (gs.ones(2),), (gs.full((2,), float(RANK)),))
    assert tangent.tolist() == [6, 6]


def check_groups_and_the_in_place_spelling():
    column = dist.mesh_group(dist.ProcessMesh([[0, 1], [2, 3]]), 0)
    count = gs.tensor(RANK)
    dist.all_reduce(count, dist.ReduceOp.SUM, column)
    assert count.item() == [2, 4, 2, 4][RANK]
    assert (dist.get_rank(column), dist.get_world_size(column)) == (RANK // 2, 2)
    if RANK in (3, 1):
        dist.broadcast(value := gs.tensor([RANK]), 3, dist.new_group([3, 1]))
        assert value.item() == 3


def check_calls_that_do_not_match_raise_on_every_rank():
    with raises(ValueError, r"rank 0 called all_reduce.*\[2\].*rank 3 all_reduce.*\[3\]"):
        comm.all_reduce(gs.ones(2 + (RANK == 3)))
    with raises(ValueError, "requires_grad=True.*requires_grad=False"):
        comm.broadcast(gs.ones(2, requires_grad=RANK == 0))
    with raises(ValueError, "all_gather.*reduce_scatter"):
        (comm.reduce_scatter if RANK else comm.all_gather)(gs.ones(4))
    with raises(TypeError, "sharded"):
        comm.all_reduce(dist.shard_tensor(gs.ones(4), dist.ProcessMesh(range(4)), [0]))


def check_arrays_that_are_longer_than_one_message():
    group, longest = groups.chosen(None), groups.LONGEST_MESSAGE
    everyone = np.arange(4 * 40.0).reshape(4, 8, 5)
    own, total, sizes = everyone[RANK], everyone.sum(0), [3, 3, 2, 0]
    rows = slice(3 * RANK, 3 * RANK + 3)
    groups.LONGEST_MESSAGE = 24
    assert_close(group.broadcast(own, 2), everyone[2])
    assert_close(group.all_reduce(own), total)
    assert_close(group.all_gather(everyone[0, rows], 0, sizes), everyone[0])
    assert_close(group.reduce_scatter(own, 0, sizes), total[rows])
    assert_close(group.all_to_all(own, 0, sizes, 1, [5] * 4), np.hstack(everyone[:, rows]))
    group.start_sum(buffer := own.flatten()).wait()
    assert_close(buffer, total.ravel())
    groups.LONGEST_MESSAGE = longest


run(globals())
