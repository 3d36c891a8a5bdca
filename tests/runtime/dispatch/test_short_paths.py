"""A short path, written out or made from the record, does just what the general path does."""

import itertools

import numpy as np
import pytest

import gradsmith as gs
from codegen.analyse import loading
from codegen.commands.verification import samples
from runtime.dispatch import general
from runtime.graph.nodes import producer
from runtime.operators import registry

CATALOG = loading._declarations()
FAMILIES = {}
for entry in CATALOG.entries:
    FAMILIES.setdefault(entry.family, []).append(entry)
CASTS = [(gs.float64,), (gs.float32, gs.float64), (gs.int32,), (gs.complex128,)]


def described(value):
    if isinstance(value, gs.Tensor):
        node = value._edge and producer(value._edge)[0]
        kept = node and (node.name(), [bool(edge) for edge in node.edges], node.saved, node.options)
        return value.stride(), described(value._array), described(kept)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, tuple | list):
        return [described(item) for item in value]
    return None if isinstance(value, np.random.Generator) else value


def outcome(function, arguments):
    gs.manual_seed(0)
    try:
        with np.errstate(all="ignore"):
            return described(function(arguments))
    except Exception as error:
        return type(error)


def variants(arguments):
    """The sample in several dtypes, with every other tensor requiring grad, and then with all."""
    for dtypes, flags in [*zip(CASTS, itertools.repeat([True])), (CASTS[0], [False, True])]:
        supply = zip(itertools.cycle(dtypes), itertools.cycle(flags))

        def varied(tensor, supply=supply):
            dtype, flag = next(supply)
            if not tensor.is_floating_point():
                return tensor.detach()
            return tensor.detach().to(dtype).requires_grad_(flag and dtype != gs.int32)

        yield general.each_tensor(arguments, varied)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_operator_gives_and_saves_the_same_by_either_path(family):
    differing = []
    for entry in FAMILIES[family]:
        overloads = registry.built_in().operators(entry.schema.name)
        record = next(each for each in overloads if each.schema == str(entry.schema))
        text = entry.samples[0].value if entry.samples else samples.default_sample(entry)
        positional, keywords = samples.evaluate(text, entry, CATALOG.imports, registry.ops, False)
        for arguments in variants(record.bind(*positional, **keywords)):
            expected = outcome(lambda values, record=record: record.dispatch(*values), arguments)
            if outcome(record.call, arguments) != expected:
                differing.append(entry.schema.full_name)
    assert differing == []
