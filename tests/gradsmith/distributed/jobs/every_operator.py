"""The table's own samples under random layouts, which tests the facts in it."""

import os
import random
import warnings

import numpy as np
from checking import RANK, SIZE, layouts, run, values

import gradsmith as gs
from codegen.analyse import loading
from codegen.analyse.model import Table
from codegen.commands.verification import samples, tables
from gradsmith import distributed as dist
from runtime.dispatch import general
from runtime.operators import registry

MESH = dist.ProcessMesh(range(SIZE))
TRIALS = int(os.environ.get("TRIALS", 1))
# Their bare samples are invalid, or have no derivative, so they go through `verify_through`.
THROUGH = {"linalg_eig", "_completed", "_solve_factored", "_riccati"}
THROUGH |= {"cholesky_solve", "cholesky_inverse"}


def calls():
    catalog, pack = loading._declarations(), registry.built_in()
    table = Table("derivatives.yaml", catalog.imports, (), catalog)
    for entry in catalog.entries:
        name = entry.schema.full_name
        (operator,) = (
            o for o in pack.operators(entry.schema.name) if o.schema.startswith(f"{name}(")
        )
        call = (
            tables.through(table, entry, operator, pack) if name in THROUGH else operator.dispatch
        )
        refused = {input for d in entry.derivatives if d.refusal for input in d.inputs}
        for text in samples.texts_of(entry) if operator.tensor_positions else ():
            positional, keywords = samples.evaluate(text, entry, table.imports, pack.ops, False)
            given = zip(operator.names, operator.bind(*positional, **keywords), strict=True)
            arguments = [value.detach() if input in refused else value for input, value in given]
            yield f"{name}({text})", operator, call, arguments


def outcome(operator, call, arguments, spread):
    gs.manual_seed(0)
    arguments = [
        list(a) if isinstance(a, tuple) and general.tensors_in(a) else a for a in arguments
    ]
    leaves = []

    def leaf(tensor):
        leaves.append(spread(tensor.detach().clone()).requires_grad_(tensor.requires_grad))
        return leaves[-1]

    outputs = general.tensors_in([call(*general.each_tensor(arguments, leaf))])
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
    wrong = []
    for label, operator, call, arguments in calls():
        expected = outcome(operator, call, arguments, lambda tensor: tensor)
        choose = random.Random(label)
        for owed in [False] * TRIALS + [True] * bool(operator.kind & {"linear", "view"}):
            try:
                found = outcome(operator, call, arguments, spreader(choose, owed))
            except RuntimeError as error:
                wrong.append(f"{label}: {error}")
                break
            for ours, theirs in zip(map(values, found), map(values, expected), strict=True):
                like = ours.shape == theirs.shape and ours.dtype == theirs.dtype
                if not (like and np.allclose(ours, theirs, 1e-6, 1e-8, equal_nan=True)):
                    wrong.append(f"{label}, {owed=}: {ours.tolist()} is not {theirs.tolist()}")
    assert not wrong, "\n".join(wrong)


run(globals())
