"""Any program gives the values and the gradients of one process, under any layout."""

import os
import random

import numpy as np
from checking import assert_close, layouts, run

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import distributed as dist

# Sizes of 1, 2 and 5 leave some of four ranks with nothing.
SIZES = (1, 2, 3, 4, 5, 6)
MESHES = [dist.ProcessMesh(ranks) for ranks in ([0, 1, 2, 3], [[0, 1], [2, 3]], [[3, 0], [1, 2]])]
PROGRAMS = int(os.environ.get("PROGRAMS", 60))


class Program:
    """The same seed makes the same choices, with a mesh or without."""

    def __init__(self, seed, mesh):
        self.choose, self.draw = random.Random(seed), np.random.default_rng(seed)
        self.place, self.mesh, self.leaves, self.log = random.Random(seed), mesh, [], []

    def layout(self, rank):
        return self.place.choice(layouts(rank, self.mesh.ndim))

    def spread(self, array):
        if self.mesh is None or (self.leaves and self.place.random() < 0.15):
            return gs.tensor(array)
        return dist.shard_tensor(gs.tensor(array), self.mesh, self.layout(np.ndim(array)))

    def leaf(self, *shape):
        self.leaves.append(self.spread(self.draw.standard_normal(shape)).requires_grad_())
        return self.leaves[-1]

    def indices(self, high, *shape):
        return self.spread(self.draw.integers(high, size=shape))

    def size(self):
        return self.choose.choice(SIZES)

    def axis(self, x):
        return self.choose.randrange(-x.dim(), x.dim())

    def flag(self):
        return self.choose.random() < 0.5

    def partner(self, x):
        shape = x.shape[self.choose.randint(0, x.dim()) :]
        return self.leaf(*[size if self.choose.random() < 0.8 else 1 for size in shape])

    def key(self, x):
        parts = (slice(None), slice(None), slice(None, None, 2), slice(-2, None), 0, -1)
        return tuple(self.choose.choice(parts) for _ in x.shape)

    def refactored(self, x):
        shape, left = [], x.numel()
        while left > 1 and len(shape) < 2:
            shape.append(self.choose.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return [*shape, left]

    def resharded(self, x):
        return x if x.spec is None else dist.reshard(x, self.layout(x.dim()))

    def written(self, x):
        y, key = x * 1, self.key(x)
        view = y[key]
        y[key] = self.partner(view)
        view.mul_(2)
        return y

    def written_through_reshape(self, x):
        y = x.clone().contiguous()
        z = y.transpose(0, -1).reshape(-1) if self.flag() else y[0].reshape(-1)
        z += 1
        return y + z.sum()

    def run(self):
        x = self.leaf(*[self.size() for _ in range(self.choose.randint(1, 3))])
        for _ in range(5):
            if not 0 < x.dim() < 4:
                x = x.reshape(-1) if x.dim() else x * self.leaf(self.size(), self.size())
            name = self.choose.choice(list(STEPS))
            self.log.append((name, x.shape, x.spec))
            x = STEPS[name](self, x)
        return x


STEPS = {
    "add": lambda p, x: x + p.partner(x),
    "multiply": lambda p, x: p.partner(x) * x,
    "affine": lambda p, x: 1 - x / 3,
    "twice": lambda p, x: x + 2 * x,
    "tanh": lambda p, x: x.tanh(),
    "gelu": lambda p, x: F.gelu(x) + F.relu(x),
    "where": lambda p, x: gs.where(p.partner(x) > 0, x, p.partner(x)),
    "sum": lambda p, x: x.sum(p.axis(x), p.flag()),
    "mean": lambda p, x: x.mean(p.axis(x), p.flag()),
    "centre": lambda p, x: x - x.mean() / 2,
    "amax": lambda p, x: (x + p.leaf(*x.shape)).amax(p.axis(x), p.flag()),
    "max": lambda p, x: (x + p.leaf(*x.shape)).max(p.axis(x)).values,
    "prod": lambda p, x: x.cos().prod(p.axis(x)),
    "var": lambda p, x: x.var(p.axis(x), correction=0),
    "logsumexp": lambda p, x: x.logsumexp(p.axis(x)),
    "matmul": lambda p, x: x @ p.leaf(x.shape[-1], p.size()),
    "matvec": lambda p, x: x @ p.leaf(x.shape[-1]),
    "einsum": lambda p, x: gs.einsum("...k,nk->n...", x, p.leaf(p.size(), x.shape[-1])),
    "gram": lambda p, x: x.unsqueeze(0).mT @ x.unsqueeze(0).tanh(),
    "linear": lambda p, x: F.linear(x, p.leaf(n := p.size(), x.shape[-1]), p.leaf(n)),
    "transpose": lambda p, x: x.transpose(p.axis(x), p.axis(x)),
    "permute": lambda p, x: x.permute(p.choose.sample(range(x.dim()), x.dim())),
    "reshape": lambda p, x: x.reshape(p.refactored(x)),
    "squeeze": lambda p, x: x.squeeze(),
    "expand": lambda p, x: x.expand(p.size(), *x.shape),
    "slice": lambda p, x: x[p.key(x)],
    "index": lambda p, x: x[p.indices(len(x), 3)],
    "cat": lambda p, x: gs.cat([x, p.leaf(*x.shape)], p.axis(x)),
    "stack": lambda p, x: gs.stack([x, p.leaf(*x.shape)], p.axis(x)),
    "split": lambda p, x: x.split(2, p.axis(x))[-1],
    "flip": lambda p, x: x.flip(p.axis(x)),
    "cumsum": lambda p, x: x.cumsum(p.axis(x)),
    "sort": lambda p, x: (x + p.leaf(*x.shape)).sort(p.axis(x)).values,
    "softmax": lambda p, x: x.softmax(p.axis(x)),
    "log_softmax": lambda p, x: x.log_softmax(p.axis(x)),
    "layer_norm": lambda p, x: F.layer_norm(x, n := x.shape[-1:], p.leaf(*n), p.leaf(*n), 0.1),
    "embedding": lambda p, x: F.embedding(p.indices(len(x), 5, 2), x.reshape(len(x), -1)),
    "cross_entropy": lambda p, x: F.cross_entropy(
        rows := x.reshape(-1, x.shape[-1]).repeat(2, 1),
        p.indices(x.shape[-1], len(rows)).masked_fill(gs.arange(len(rows)) == 1, -100),
        reduction=p.choose.choice(["mean", "sum", "none"]),
    ),
    "attention": lambda p, x: F.scaled_dot_product_attention(
        q := x.unsqueeze(-2) * p.leaf(2, 1), p.leaf(*q.shape), q, is_causal=p.flag()
    ),
    "dropout": lambda p, x: F.dropout(x, 0.3) + gs.randn_like(x),
    "reshard": Program.resharded,
    "write": Program.written,
    "write_through_reshape": Program.written_through_reshape,
}


def outcome(program, seed, second_order):
    gs.manual_seed(seed)
    result = program.run()
    loss = (result * gs.tensor(program.draw.standard_normal(result.shape))).sum()
    if second_order:
        grads = gs.autograd.grad(loss, program.leaves, create_graph=True, materialize_grads=True)
        loss = loss + sum(grad.sin().sum() for grad in grads)
    loss.backward()
    for leaf in program.leaves:
        assert leaf.grad is None or leaf.grad.spec == leaf.spec
    return [result, *(gs.zeros(()) if x.grad is None else x.grad for x in program.leaves)]


def check_random_programs_match_one_process():
    for seed in range(int(os.environ.get("FIRST", 0)), PROGRAMS):
        second_order = seed % 4 == 0
        expected = outcome(Program(seed, None), seed, second_order)
        sharded = Program(seed, MESHES[seed % len(MESHES)])
        try:
            for pair in zip(outcome(sharded, seed, second_order), expected, strict=True):
                assert_close(*pair)
        except BaseException as error:
            error.add_note(f"program {seed}: {sharded.log}")
            raise


run(globals())
