import copy

from checking import RANK, SIZE, assert_close, assert_same_state, raises, run

import gradsmith as gs
from gradsmith import distributed as dist
from gradsmith import nn, optim

ROWS = 50


def sgd(parameters):
    return optim.SGD(parameters, lr=0.1)


def adam(parameters):
    return optim.Adam(parameters, lr=0.01, weight_decay=0.01)


class Net(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table, self.head, self.unused = table, nn.Linear(4, 7), nn.Linear(1, 1)
        self.scale = nn.Parameter(gs.tensor(0.5))

    def forward(self, ids):
        features = self.table(ids).sum(-2) + self.table(ids[..., 0])
        return (self.head(features) * self.scale).sin().mean()


def twins():
    """A model with a table of its own, and the same with the table on the servers."""
    reference = Net(nn.Embedding(ROWS, 4))
    model, rows = copy.deepcopy(reference), reference.table.weight.detach().clone()
    model.table = dist.RemoteEmbedding(ROWS, 4, initializer=lambda start, stop: rows[start:stop])
    return model, reference


def train_alone(model, optimizer, batches):
    for batch in batches:
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()


def trainer(model, optimizer, **options):
    """Yields the job on a trainer. A server serves, and yields nothing."""
    with dist.ParameterServer(model, optimizer, min_block_size=4, **options) as job:
        if job.is_server:
            job.serve()
        else:
            yield job


def train(job, batches):
    for batch in batches:
        job.model(batch.chunk(job.trainers)[job.rank]).backward()
        job.step()


def check_synchronous_training_equals_one_process():
    batches = gs.randint(ROWS, (4, 6, 3))
    for make, servers, placement in ((sgd, 2, "round_robin"), (adam, 2, "hash"), (adam, 1, "hash")):
        model, reference = twins()
        train_alone(reference, make(reference.parameters()), batches)
        for job in trainer(model, make, servers=servers, placement=placement):
            train(job, batches)
            assert_same_state(job.state_dict(), reference.state_dict())
            assert_close(model.head.weight, reference.head.weight)


def check_gradients_are_added_in_trainer_order():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    for job in trainer(model, lambda p: optim.SGD(p, lr=3.0)):
        for _ in range(5):
            # Only (1e17 - 1e17) + 1 keeps the 1.
            model.weight.grad = gs.tensor([[[1e17, -1e17, 1.0][job.rank]]])
            job.step()
        assert model.weight.item() == -5


def check_the_registry_says_where_each_block_is():
    for job in trainer(twins()[0], adam, servers=2):
        find = job.variables.get_distributed_var_by_slice
        first, second = find("head.weight.block0"), find("head.weight.block1")
        assert (first.slice.shape, second.slice.shape, second.offset) == ((4, 4), (3, 4), 16)
        assert {first.endpoint, second.endpoint} == {2, 3}
        moment = find("head.weight.exp_avg.block1")
        assert (moment.vtype, moment.endpoint, moment.offset) == ("Optimizer", second.endpoint, 16)
        assert find("table.weight.block1").vtype == "RemotePrefetch"
        assert not find("head.bias").is_slice


def check_only_the_rows_in_use_travel():
    table = dist.RemoteEmbedding(3000, 4)
    seen = []
    for servers in (1, 3):
        for job in trainer(table, sgd, servers=servers):
            with dist.record_communication() as log:
                seen.append(table(gs.tensor([2999, 1024, 5, 5])))
                seen[-1].sum().backward()
                job.step()
            assert log == [("lookup", None, 3 * 4 * 8), ("push", None, 3 * 5 * 8)]
            assert table.weight.numel() == 0 and table(gs.zeros(0, 2).long()).shape == (0, 2, 4)
            with raises(IndexError, "index 3000 is out of range"):
                table(gs.tensor([3000]))
    if RANK == 0:
        assert_close(*seen)


def check_zero_grad_freezing_and_sharing_reach_a_table():
    table = dist.RemoteEmbedding(6, 2, initializer=lambda start, stop: gs.zeros(stop - start, 2))
    model = nn.ModuleDict({"first": table, "again": table})
    for job in trainer(model, sgd, servers=3):
        for row in range(3):
            table(gs.tensor(row)).sum().backward()
            if row < 2:
                model.zero_grad(set_to_none=bool(row))
        job.step()
        table(gs.tensor(3)).sum().backward()
        model.zero_grad()
        job.step()
        assert not model.requires_grad_(False)["first"](gs.tensor(4)).requires_grad
        assert job.state_dict()["again.weight"][:, 0].tolist() == [0, 0, -0.1, 0, 0, 0]


def check_asynchronous_training_applies_each_gradient_without_waiting():
    model = nn.Linear(8, 2, bias=False)
    start = model.weight.detach().clone()
    for job in trainer(model, sgd, servers=2, mode="async"):
        for turn in range(job.trainers):  # In "sync" mode, a step taken alone would never return.
            for _ in range(turn + 1 if turn == job.rank else 0):
                (model.weight.sum() * (job.rank + 1)).backward()
                job.step()
            dist.barrier(job.group)
        assert_close(job.state_dict()["weight"], start - 0.1 * (1 * 1 + 2 * 2))


def check_geo_shares_the_mean_of_local_steps():
    model = nn.Linear(8, 2, bias=False)
    start = model.weight.detach().clone()
    for job in trainer(model, sgd, servers=2, mode="geo", geo_steps=3):
        for step in range(1, 4):
            with dist.record_communication() as log:
                (model.weight.sum() * (job.rank + 1)).backward()
                job.step()
            assert len(log) == (step == 3)
            if step < 3:
                assert_close(model.weight, start - 0.1 * step * (job.rank + 1))
        dist.barrier(job.group)
        assert_close(job.state_dict()["weight"], start - 0.1 * 3 * 1.5)
        dist.barrier(job.group)
        if job.rank == 0:  # Closing shares a step that is left over.
            model.weight.sum().backward()
            job.step()
            job.close()
        dist.barrier(job.group)
        if job.rank == 1:
            assert_close(job.state_dict()["weight"], start - 0.1 * (3 * 1.5 + 0.5))


def check_a_trainer_that_finishes_early_is_not_waited_for():
    model = nn.Linear(2, 1, bias=False)
    start = model.weight.detach().clone()
    for job in trainer(model, sgd):
        for step in range(job.rank + 1):
            model.weight.sum().backward()
            job.step(lr=step + 1.0)
        assert_close(model.weight, start - sum(range(job.rank + 2)))


def check_a_checkpoint_resumes_on_any_number_of_servers_or_none():
    (model, reference), batches = twins(), gs.randint(ROWS, (4, 6, 3))
    train_alone(reference, adam(reference.parameters()), batches)
    for job in trainer(model, adam, servers=2):
        train(job, batches[:2])
        if job.rank == 0:
            job.save("servers.safetensors", extra=2)
    dist.barrier()
    for servers in (1, 3):
        fresh = Net(dist.RemoteEmbedding(ROWS, 4))
        for job in trainer(fresh, adam, servers=servers, checkpoint="servers.safetensors"):
            train(job, batches[job.extra :])
            assert_same_state(job.state_dict(), reference.state_dict())
    alone = Net(nn.Embedding(ROWS, 4))
    optimizer = adam(alone.parameters())
    train_alone(
        alone, optimizer, batches[dist.load_checkpoint("servers.safetensors", alone, optimizer) :]
    )
    assert_same_state(alone.state_dict(), reference.state_dict())


def check_bad_jobs_are_refused():
    model = nn.Linear(2, 2)
    with raises(ValueError, "cannot have 4 server"):
        dist.ParameterServer(model, sgd, servers=SIZE)
    with raises(ValueError, "mode must be one of"):
        dist.ParameterServer(model, sgd, mode="half")
    with raises(TypeError, "function of a list of parameters"):
        dist.ParameterServer(model, sgd(model.parameters()))
    with raises(TypeError, "no closure"):
        dist.ParameterServer(model, optim.LBFGS)
    with raises(ValueError, "different models"):
        dist.ParameterServer(nn.Linear(2, 2 + RANK), sgd)
    for job in trainer(model, sgd):
        with raises(RuntimeError, "is a trainer"):
            job.serve()
        job.close()
        with raises(RuntimeError, "closed"):
            job.step()


run(globals())
