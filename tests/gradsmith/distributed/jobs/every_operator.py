"""The table's own samples under random layouts, which tests the facts in it."""

import os
import random
import warnings

import numpy as np
from checking import RANK, SIZE, layouts, run, values

import gradsmith as gs
from codegen.analyse import loading
from codegen.commands.verification import samples
from gradsmith import distributed as dist
from runtime.dispatch import general
from runtime.operators import registry

MESH = dist.ProcessMesh(range(SIZE))
# With more than one trial, operators that have no rule are run too.
TRIALS = int(os.environ.get("TRIALS", 1))


def calls():
    table, pack = loading._declarations(), registry.built_in()
    for entry in table.entries:
        name = entry.schema.full_name
        (operator,) = (
            o for o in pack.operators(entry.schema.name) if o.schema.startswith(f"{name}(")
        )
        if TRIALS == 1 and not (operator.kind or operator.sharding or operator.axes):
            continue
        try:
            texts = [text.value for text in entry.samples] or [samples.default_sample(entry)]
        except samples.NoSample:
            continue
        for text in texts if operator.tensor_positions else ():
            positional, keywords = samples.evaluate(text, entry, table.imports, pack.ops, False)
            yield f"{name}({text})", operator, operator.bind(*positional, **keywords)


def outcome(operator, arguments, spread):
    gs.manual_seed(0)
    arguments = [
        list(a) if isinstance(a, tuple) and general.tensors_in(a) else a for a in arguments
    ]
    leaves = []

    def leaf(tensor):
        leaves.append(spread(tensor.detach().clone()).requires_grad_(tensor.requires_grad))
        return leaves[-1]

    outputs = operator.unpacked(operator.dispatch(*general.each_tensor(arguments, leaf)))
    roots = [output for output in outputs if output.requires_grad]
    if not roots:
        return outputs
    seeds = [spread(gs.randn(root.shape, dtype=root.dtype)) for root in roots]
    wanted = [tensor for tensor in leaves if tensor.requires_grad]
    # Outputs with no gradient include what a fused kernel keeps, which sharding drops.
    kept = [o for o in outputs if o.requires_grad or not operator.name.startswith("_")]
    return [*kept, *gs.autograd.grad(roots, wanted, seeds, materialize_grads=True)]


def spreader(choose, owed):
    def spread(tensor):
        if owed and tensor.dtype == gs.float64:
            # The addends differ and are exact, so that kinks and ties stay where they were.
            return dist.from_local(
                tensor * [2.0, -1.0, 0.0][RANK], MESH, [-1] * tensor.dim(), partial=[0]
            )
        return dist.shard_tensor(tensor, MESH, choose.choice(layouts(tensor.dim(), 1)))

    return spread


def check_every_operator_matches_one_process():
    warnings.simplefilter("ignore")
    checked, wrong = 0, []
    for label, operator, arguments in calls():
        try:
            expected = outcome(operator, arguments, lambda tensor: tensor)
        except RuntimeError:
            continue  # A default sample, of floats, does not suit every operator.
        choose = random.Random(label)
        for owed in [False] * TRIALS + [True] * bool(operator.kind & {"linear", "view"}):
            try:
                found = outcome(operator, arguments, spreader(choose, owed))
            except RuntimeError as error:
                wrong.append(f"{label}: {error}")
                break
            for ours, theirs in zip(map(values, found), map(values, expected), strict=True):
                like = ours.shape == theirs.shape and ours.dtype == theirs.dtype
                if not (like and np.allclose(ours, theirs, 1e-6, 1e-8, equal_nan=True)):
                    wrong.append(f"{label}, {owed=}: {ours.tolist()} is not {theirs.tolist()}")
        checked += 1
    assert checked > 300 and not wrong, "\n".join(wrong)


run(globals())
