import copy
import itertools
import tracemalloc

import numpy as np
from checking import RANK, assert_close, assert_same_state, layouts, raises, run

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import distributed as dist
from gradsmith import nn, optim
from gradsmith.utils.checkpoint import checkpoint

LINE, GRID = dist.ProcessMesh([0, 1, 2, 3]), dist.ProcessMesh([[0, 1], [2, 3]])
MEGATRON = {"0.weight": [0, -1], "0.bias": [0], "2.weight": [-1, 0]}


def mlp(inputs=5, hidden=7):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, inputs))


def kinds(log):
    return [transfer.kind for transfer in log]


def check_each_rank_holds_its_block_and_some_hold_nothing():
    x = dist.shard_tensor(gs.arange(5), LINE, [0])
    assert x.to_local().tolist() == [[0, 1], [2, 3], [4], []][RANK]
    assert x.shape == (5,) and x.spec == dist.TensorSpec([5], [0], LINE)
    assert x.full_tensor().tolist() == [0, 1, 2, 3, 4] and x.full_tensor().spec is None


def check_every_layout_reshards_to_every_other():
    whole = gs.randn(3, 1, 5)
    for source, target in itertools.product(layouts(3, 2), repeat=2):
        moved = dist.reshard(dist.shard_tensor(whole, GRID, source), target)
        assert moved.spec.dims_mapping == target
        assert_close(moved.to_local(), whole[moved.spec.region(RANK)], (source, target))


def check_a_contiguous_copy_of_a_transpose_is_a_copy():
    x = dist.shard_tensor(gs.zeros(4, 3), LINE, [0, -1])
    x.T.contiguous().add_(1)
    assert x.contiguous() is x and not x.full_tensor().any()


def check_the_norm_of_sharded_gradients():
    whole = gs.arange(12.0).reshape(4, 3)
    total = nn.utils.get_total_norm([dist.shard_tensor(whole, LINE, [0, -1]), whole])
    assert abs(total.item() - (2 * 506) ** 0.5) < 1e-4


def check_a_tensor_with_no_elements():
    x = dist.shard_tensor(gs.ones(0, 3), LINE, [0, -1])
    assert x.sum(0).tolist() == [0, 0, 0] and x.mean(0).isnan().all() and x.mean(1).shape == (0,)
    assert_close(x.T @ x, gs.zeros(3, 3))
    assert x.reshape(3, 0).full_tensor().shape == (3, 0)


def check_every_dtype_travels():
    for dtype in (gs.bool, gs.uint8, gs.int64, gs.float16, gs.float32, gs.complex128):
        whole = (gs.arange(15).reshape(3, 5) % 3).to(dtype)
        x = dist.reshard(dist.shard_tensor(whole, LINE, [0, -1]), [-1, 0])
        assert x.full_tensor().dtype == dtype and x.tolist() == whole.tolist()
        assert x.sum(1).dtype == whole.sum(1).dtype and x.sum(1).tolist() == whole.sum(1).tolist()


def check_the_cheapest_collective_is_used():
    x = dist.shard_tensor(gs.randn(8, 4), LINE, [0, -1])
    with dist.record_communication() as log:
        dist.reshard(x, [-1, 0])
        dist.reshard(x.sum(0), [0])
        dist.reshard(dist.reshard(x, [-1, -1]), [-1, 0])
    assert log == [("all_to_all", 0, 64), ("reduce_scatter", 0, 32), ("all_gather", 0, 256)]


def check_an_owed_sum_passes_linear_operators_and_is_paid_once():
    whole = gs.randn(6, 3)
    owed = dist.shard_tensor(whole, LINE, [0, -1]).sum(0)
    with dist.record_communication() as log:
        passed = (2 * owed - owed).reshape(3, 1)[1:]
        assert passed.spec.partial == {0} and not log
        results = [owed + 1, owed * owed, owed.relu(), owed.long(), owed / 0]
    assert kinds(log) == ["all_reduce"]
    total = whole.sum(0)
    assert_close(passed, total[1:, None])
    for pair in zip(
        results, [total + 1, total**2, total.relu(), total.long(), total / 0], strict=True
    ):
        assert_close(*pair)


def check_a_column_then_row_parallel_mlp_needs_one_all_reduce():
    reference, x = mlp(), gs.randn(3, 5)
    model = dist.shard_module(copy.deepcopy(reference), LINE, MEGATRON)
    optimizer = optim.AdamW(model.parameters())
    with dist.record_communication() as log:
        y = dist.reshard(model(x), [-1, -1])
        assert log == [("all_reduce", 0, 3 * 5 * 8)]
        y.square().mean().backward()
        optimizer.step()
        assert len(log) == 1
    assert_close(y, reference(x))
    for parameter in model.parameters():
        assert parameter.grad.spec == optimizer.state[parameter]["exp_avg"].spec == parameter.spec


def check_no_rank_ever_holds_a_whole_weight():
    shapes = [((256, 1024), [0, -1]), ((1024, 256), [-1, 0])]
    first, second = (nn.Parameter(dist.from_local(gs.randn(s), LINE, m)) for s, m in shapes)
    optimizer, x = optim.SGD([first, second], lr=0.1), gs.randn(2, 1024)
    F.linear(x, first).sum().backward()
    optimizer.zero_grad()
    tracemalloc.start()
    F.linear(F.linear(x, first).relu(), second).square().sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.shape == (1024, 1024) and peak < 1024 * 1024 * 8


def check_a_plan_lists_what_the_job_sends():
    def block(ids, table, w1, w2, labels):
        h = F.layer_norm(F.embedding(ids, table), [6])
        h = h + F.gelu(h @ w1) @ w2
        return F.cross_entropy((h @ table.T).flatten(0, 1), labels.flatten())

    tensors = {"ids": gs.randint(9, (4, 3)), "table": gs.randn(9, 6), "w1": gs.randn(6, 8)}
    tensors |= {"w2": gs.randn(8, 6), "labels": gs.randint(9, (4, 3))}
    inputs = {name: tensor.shape for name, tensor in tensors.items()}
    for name, mapping in {"ids": [0, -1], "table": [1, -1], "w1": [-1, 1]}.items():
        inputs[name] = dist.TensorSpec(inputs[name], mapping, GRID)
    plan = dist.complete_layouts(block, inputs, dtypes={"ids": gs.int64, "labels": gs.int64})
    sharded = [dist.shard_tensor(t, GRID, plan.inputs[n].dims_mapping) for n, t in tensors.items()]
    with dist.record_communication() as log:
        loss = block(*sharded).item()
    assert log and log == plan.communication
    assert_close(loss, block(*tensors.values()))


def train(model, optimizer, batches, spread=lambda x: x):
    for x in batches:
        optimizer.zero_grad()
        F.mse_loss(model(spread(x)), spread(x.sin())).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()


def check_training_equals_one_process_with_each_optimizer():
    layout = {"0.weight": [1, -1], "0.bias": [1], "2.weight": [0, 1]}
    batches = gs.randn(3, 5, 5)
    for make in (
        lambda p: optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
        lambda p: optim.Adam(p, lr=0.01, amsgrad=True),
        lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
        lambda p: optim.Adagrad(p),
    ):
        reference = mlp()
        model = dist.shard_module(copy.deepcopy(reference), GRID, layout)
        train(reference, make(reference.parameters()), batches)
        train(
            model, make(model.parameters()), batches, lambda x: dist.shard_tensor(x, GRID, [0, -1])
        )
        assert_same_state(model.state_dict(), reference.state_dict())
        assert model[2].weight.spec.dims_mapping == (0, 1) and model[2].bias.spec is None


def check_a_transformer_and_batch_norm_take_a_sharded_batch():
    layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
    reference, x = nn.Sequential(layer, nn.BatchNorm1d(3)), gs.randn(5, 3, 4)
    layout = {"0.linear1.weight": [1, -1], "0.linear2.weight": [-1, 1]}
    model = dist.shard_module(copy.deepcopy(reference), GRID, layout)
    for net, batch in ((reference, x), (model, dist.shard_tensor(x, GRID, [0, -1, -1]))):
        gs.manual_seed(1)
        (net(batch) * x).sum().backward()
    assert_same_state(model.state_dict(), reference.state_dict())
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad)


def check_a_checkpoint_resumes_on_another_mesh():
    reference, batches = mlp(), gs.randn(4, 3, 5)
    first = dist.shard_module(copy.deepcopy(reference), LINE, MEGATRON)
    optimizer = optim.Adam(first.parameters(), lr=0.01)
    train(first, optimizer, batches[:2])
    dist.save_checkpoint("sharded.safetensors", first, optimizer, extra={"step": 2})
    second = dist.shard_module(mlp(), GRID, {"0.weight": [1, 0], "2.bias": [0]})
    optimizer = optim.Adam(second.parameters(), lr=5)
    assert dist.load_checkpoint("sharded.safetensors", second, optimizer) == {"step": 2}
    train(second, optimizer, batches[2:])
    train(reference, optim.Adam(reference.parameters(), lr=0.01), batches)
    assert_same_state(second.state_dict(), reference.state_dict())
    assert optimizer.state[second[0].weight]["exp_avg"].spec.dims_mapping == (1, 0)
    assert_same_state(gs.load("sharded.safetensors")["model"], first.state_dict())


def check_a_checkpoint_that_fails_does_so_on_every_rank_and_changes_nothing():
    model = mlp(hidden=3)
    before = copy.deepcopy(model.state_dict())
    dist.save_checkpoint("other.safetensors", mlp())
    with raises(ValueError, r"0.weight has shape \(7, 5\) there and \(3, 5\) here"):
        dist.load_checkpoint("other.safetensors", model)
    with raises(ValueError, "does not hold the state of a SGD"):
        dist.load_checkpoint("other.safetensors", net := mlp(), optim.SGD(net.parameters()))
    with raises(FileNotFoundError, "nowhere"):
        dist.save_checkpoint("nowhere/model.safetensors", model)
    assert_same_state(model.state_dict(), before)


def check_gradients_pass_into_and_out_of_local_parts():
    whole = gs.randn(5, 3, requires_grad=True)
    weight = gs.randn(3, 2, requires_grad=True)
    x, w = dist.shard_tensor(whole, LINE, [0, -1]), dist.shard_tensor(weight, LINE, [-1, -1])
    local = (x.to_local() @ w.to_local(grad_partial=[0])).sin()
    loss = dist.from_local(local, LINE, [0, -1]).full_tensor().square().sum()
    loss = loss * dist.from_local(local.sum(), LINE, [], partial=[0])
    plain = (whole @ weight).sin()
    results = []
    for value in (loss, plain.square().sum() * plain.sum()):
        first = gs.autograd.grad(value, [whole, weight], create_graph=True)
        second = gs.autograd.grad(sum(g.square().sum() for g in first), [whole, weight])
        results.append([value, *first, *second])
    for pair in zip(*results, strict=True):
        assert_close(*pair)


def check_a_sharded_leaf_and_its_whole_both_get_a_gradient():
    whole = gs.randn(5, requires_grad=True)
    x = dist.shard_tensor(whole, LINE, [0])
    x.square().sum().backward()
    assert whole.grad.spec is None and x.grad.spec == x.spec
    assert_close(whole.grad, 2 * whole)
    assert_close(x.grad, 2 * whole)


def check_forward_mode_goes_through_layouts():
    x, w, direction = gs.randn(3, 5), gs.randn(5, 2), gs.randn(3, 5)

    def sharded(x):
        return dist.reshard(dist.shard_tensor(x, LINE, [-1, 0]) @ w, [0, -1]).sin().full_tensor()

    assert_close(gs.func.jvp(sharded, (x,), (direction,))[1], (x @ w).cos() * (direction @ w))


class Cube(gs.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad * ctx.saved_tensors[0] ** 2


def check_functions_checkpointing_and_transforms_take_sharded_tensors():
    whole = gs.randn(5, 3)
    x = dist.shard_tensor(whole, LINE, [0, -1]).requires_grad_()
    for function in (Cube.apply, lambda x: checkpoint(Cube.apply, x, use_reentrant=False)):
        assert_close(gs.autograd.grad(function(x).sum(), x)[0], 3 * whole**2)
    assert_close(gs.func.grad(lambda x: x.sin().sum())(x.detach()), whole.cos())
    assert repr(x.detach()).count(".") == 15 and copy.deepcopy(x).spec == x.spec


def check_one_element_that_differs_is_noticed_and_rounding_is_not():
    w = dist.shard_tensor(gs.ones(4, 1), LINE, [0, -1]).requires_grad_()
    data = gs.rand(5001)
    (w * (data * (1 + RANK * 1e-15))).sum().backward()
    swapped, missing = data.clone(), data.clone()
    if RANK == 2:
        swapped[[1, 2]], missing[5000] = data[[2, 1]], float("nan")
    for operand in (swapped, missing, gs.tensor(float(RANK)), gs.arange(5001) == RANK + 1):
        with raises(ValueError, "differs between ranks"):
            (w * operand).sum().backward()


def check_ranks_that_disagree_about_a_replica_get_an_error():
    with raises(ValueError, "different tensors.*same seed"):
        dist.shard_tensor(gs.ones(4) + (RANK == 3), GRID, [0])
    with raises(ValueError, "along mesh dimension 1 passed different values"):
        dist.from_local(gs.ones(2) + (RANK == 3), GRID, [0])
    with raises(ValueError, r"rank 0 passed shape \(1,\).*is \(3,\)"):
        dist.from_local(gs.ones(RANK + 1), LINE, [0])
    w = dist.shard_tensor(gs.ones(3), LINE, [-1]).requires_grad_()
    with raises(ValueError, r"grad_partial=\[0\]"):
        (w.to_local() * RANK).sum().backward()
    with raises(ValueError, "gradient differs between ranks"):
        (w.full_tensor() * RANK).sum().backward()
    with raises(ValueError, r"plain float64\[2, 3\] tensor .* in matmul differs between ranks"):
        (gs.full((2, 3), float(RANK)) @ w).sum().backward()
    assert w.grad is None


def check_bad_calls_are_refused():
    x = dist.shard_tensor(gs.ones(4, 4), LINE, [0, -1])
    with raises(ValueError, "no rank 4 in a job of 4"):
        dist.shard_tensor(gs.ones(2), dist.ProcessMesh(range(5)), [0])
    with raises(TypeError, "not sharded"):
        dist.reshard(gs.ones(2), [0])
    with raises(RuntimeError, "read-only"):
        x.to_local().zero_()
    with raises(RuntimeError, "add"):
        x + dist.shard_tensor(gs.ones(3, 4), LINE, [0, -1])
    with raises(RuntimeError, "matmul"):
        dist.shard_tensor(gs.ones(2, 4), LINE, [-1, 0]) @ gs.ones(1, 2)
    with raises(IndexError, "index 4 is out of range"):
        F.embedding(gs.tensor([4]), x)
    with raises(ValueError, "no parameter 'weight'"):
        dist.shard_module(mlp(), LINE, {"weight": [0, -1]})


def check_tensors_on_two_meshes_meet():
    a, b = gs.randn(3, 4), gs.randn(3, 4)
    assert_close(dist.shard_tensor(a, LINE, [0, -1]) * dist.shard_tensor(b, GRID, [1, 0]), a * b)


def check_a_mesh_may_cover_part_of_the_job():
    mesh = dist.ProcessMesh([0, 1] if RANK < 2 else [3, 2])
    assert dist.shard_tensor(gs.full((3,), RANK // 2), mesh, [0]).sum().item() == 3 * (RANK // 2)


def check_a_write_keeps_the_layout_and_spares_saved_values():
    whole = gs.randn(5, 2)
    x, w = dist.shard_tensor(whole, LINE, [0, -1]), gs.ones(2, requires_grad=True)
    loss = (x * w).sum()
    x.copy_(dist.shard_tensor(gs.ones(5, 2), LINE, [-1, 0]))
    loss.backward()
    assert x.spec.dims_mapping == (0, -1) and x.sum().item() == 10
    assert_close(w.grad, whole.sum(0))
    memory = np.zeros(2)
    gs.from_numpy(memory).add_(x.sum(0))
    assert memory.tolist() == [5, 5]


def check_a_random_operator_gives_every_rank_the_same_draw():
    x = dist.shard_tensor(gs.full((64,), 0.5), GRID, [0])
    gs.manual_seed(RANK)
    for drawn in (gs.bernoulli(x), gs.rand_like(x)):
        seen = dist.functional.all_gather(drawn.full_tensor()[None])
        assert (seen == seen[0]).all() and drawn.std() > 0.1


run(globals())
