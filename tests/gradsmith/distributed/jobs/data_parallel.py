import copy

from checking import RANK, SIZE, assert_close, assert_same_state, raises, run

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import distributed as dist
from gradsmith import nn, optim
from gradsmith.utils.checkpoint import checkpoint
from gradsmith.utils.data import DataLoader, TensorDataset

DDP = dist.DistributedDataParallel
TINY = 1e-6  # Megabytes: a bucket for each parameter.


def mlp():
    return nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 3))


def assert_same_gradients(model, reference):
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_close(ours.grad, theirs.grad)


def check_training_equals_one_process():
    data, reference = TensorDataset(gs.randn(24, 3), gs.randn(24, 3)), mlp()
    start = copy.deepcopy(reference) if RANK == 0 else mlp()
    model = DDP(start, bucket_cap_mb=1e-4)
    for net, sampler, batch in (
        (model, dist.DistributedSampler(data), 8 // SIZE),
        (reference, dist.DistributedSampler(data, 1, 0), 8),
    ):
        optimizer = optim.Adam(net.parameters(), lr=0.01)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            for x, y in DataLoader(data, batch, sampler=sampler):
                optimizer.zero_grad()
                F.mse_loss(net(x), y).backward()
                optimizer.step()
    assert_same_state(model.module.state_dict(), reference.state_dict())
    dist.save_checkpoint("replicas.safetensors", model)
    assert_same_state(gs.load("replicas.safetensors")["model"], reference.state_dict())


def check_buckets_leave_while_backward_runs():
    model, sent = DDP(mlp(), bucket_cap_mb=TINY), []

    def watch(module, inputs, output):
        output.register_hook(lambda grad: sent.extend(log))

    model.module[0].register_forward_hook(watch)
    with dist.record_communication() as log:
        model(gs.randn(2, 3)).sum().backward()
    assert [transfer.nbytes for transfer in sent] == [3 * 8, 18 * 8] and len(log) == 4


def check_no_sync_accumulates_and_sends_nothing():
    reference, x = mlp(), gs.randn(3, SIZE, 2, 3)
    model = DDP(copy.deepcopy(reference))
    with dist.record_communication() as log, model.no_sync():
        for part in x[:2]:
            model(part[RANK]).square().sum().backward()
    assert not log
    model(x[2, RANK]).square().sum().backward()
    (reference(x).square().sum() / SIZE).backward()
    assert_same_gradients(model, reference)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))

    def forward(self, x, *route, recompute=False):
        for at in route:
            layer = self.layers[at]
            x = checkpoint(layer, x, use_reentrant=True) if recompute else layer(x)
        return {"output": x.tanh()}


def compare_routes(routes, **options):
    reference, x = Branches(), gs.randn(SIZE, 2, 3, requires_grad=True)
    model = DDP(copy.deepcopy(reference), bucket_cap_mb=TINY)
    for _ in range(2):
        model(x[RANK], *routes[RANK], **options)["output"].sum().backward()
        for part, route in zip(x, routes, strict=True):
            (reference(part, *route)["output"].sum() / SIZE).backward()
        assert_same_gradients(model, reference)


def check_parameters_that_some_or_all_ranks_leave_unused():
    compare_routes([(0, 2), (2,)])
    compare_routes([(), (1,)])


def check_nested_passes_that_reach_a_parameter_twice():
    compare_routes([(2, 1, 2), (0, 2)], recompute=True)


def check_the_whole_wrapper_may_be_checkpointed():
    for reentrant in (True, False):
        reference, x = mlp(), gs.randn(SIZE, 2, 3, requires_grad=True)
        model = DDP(copy.deepcopy(reference), bucket_cap_mb=TINY)
        checkpoint(model, x[RANK], use_reentrant=reentrant).sum().backward()
        (reference(x).sum() / SIZE).backward()
        assert_same_gradients(model, reference)


def check_a_gradient_penalty():
    def penalty(net, x):
        (slope,) = gs.autograd.grad(net(x).sum(), x, create_graph=True)
        return slope.square().sum()

    reference, x = mlp(), gs.randn(SIZE, 2, 3, requires_grad=True)
    model = DDP(copy.deepcopy(reference))
    penalty(model, x[RANK]).backward()
    (penalty(reference, x) / SIZE).backward()
    assert_same_gradients(model, reference)
    with raises(RuntimeError, "create_graph"):
        model(x).sum().backward(create_graph=True)


def check_a_parameter_that_is_thawed_later_is_averaged():
    reference, x = mlp(), gs.randn(SIZE, 2, 3)
    model = DDP(copy.deepcopy(reference))
    model.module[0].requires_grad_(False)
    model(x[RANK]).sum().backward()
    model.requires_grad_(True).zero_grad()
    twin = copy.deepcopy(model)
    (reference(x).sum() / SIZE).backward()
    for net in (model, twin):
        net(x[RANK]).sum().backward()
        assert_same_gradients(net, reference)


def check_a_pass_that_raised_does_not_spoil_the_next():
    reference, x = mlp(), gs.randn(SIZE, 2, 3)
    model = DDP(copy.deepcopy(reference), bucket_cap_mb=TINY)
    with model.module[0].weight.register_hook(lambda grad: 1 / 0), raises(ZeroDivisionError, ""):
        model(x[RANK]).sum().backward()
    model.zero_grad()
    model(x[RANK]).sum().backward()
    (reference(x).sum() / SIZE).backward()
    assert_same_gradients(model, reference)


def check_buffers_follow_the_first_rank_and_one_rank_may_evaluate_alone():
    model = DDP(nn.BatchNorm1d(2))
    model(gs.full((4, 2), 1.0 + RANK))
    model.eval()(gs.ones(4, 2))
    assert_close(model.module.running_mean, [0.1, 0.1])
    if RANK == 0:
        with gs.no_grad():
            model(gs.ones(4, 2))


def check_models_that_differ_are_refused():
    with raises(ValueError, r"Rank 0 has weight.*\[2, 2\].*rank 1 has weight.*\[3, 2\]"):
        DDP(nn.Linear(2, 2 + RANK))


run(globals())
