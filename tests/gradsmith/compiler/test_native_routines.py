"""Each hand-written routine of the C back end, against its entry on all of that entry's samples."""

import functools
import os

import numpy as np
import pytest

import gradsmith as gs
from codegen.analyse import loading
from codegen.analyse.model import Table
from codegen.commands.verification import samples, tables
from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.routines import rules
from runtime.dispatch import general
from runtime.operators import registry

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::RuntimeWarning")

CATALOG = loading._declarations()
TABLE = Table("derivatives.yaml", CATALOG.imports, (), CATALOG)
# The entries whose samples do not reach their routines, each with its reason.
UNREACHED = {
    "dot": "its routine is for lengths that vary, and on others it is rewritten as a sum",
    "_slice_backward": "it becomes a write into zeros, except while a composite is being tried",
}


def operator_of(entry):
    return ir.primitives.built_in(entry.schema.full_name)


def entries_in(table):
    return [e for e in CATALOG.entries if table.covers(ir.Call(operator_of(e), (), ()))]


def calls_of(entry):
    """For each sample, a function and its arguments."""
    operator = operator_of(entry)
    function = operator.dispatch
    if entry.verify_through:
        function = tables.through(TABLE, entry, operator, registry.built_in())
    for text in [sample.value for sample in entry.samples] or [samples.default_sample(entry)]:
        positional, keywords = samples.evaluate(text, entry, TABLE.imports, registry.ops, False)
        arguments = [
            list(v) if type(v) is tuple and v and gs.is_tensor(v[0]) else v
            for v in operator.bind(*positional, **keywords)
        ]
        yield function, arguments


def assert_as_entries(entries):
    """They are compiled as one function, which costs far less than each alone."""
    named = [(entry.schema.full_name, *call) for entry in entries for call in calls_of(entry)]
    calls = [call[1:] for call in named]

    def outputs(*tensors):
        supply = iter(tensors)
        return [f(*general.each_tensor(given, lambda _: next(supply))) for f, given in calls]

    inputs = [t.detach() for _, given in calls for t in general.tensors_in(given)]
    with gs.no_grad():
        found = gs.compile(outputs, backend="c", fullgraph=True)(*inputs)
        for (name, _, _), *both in zip(named, found, outputs(*inputs), strict=True):
            for pair in zip(*[r if isinstance(r, tuple) else [r] for r in both], strict=True):
                np.testing.assert_allclose(*pair, 1e-10, 1e-12, True, name, strict=True)


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} -O0")


@pytest.mark.parametrize("kind", ["KNOWN_LENGTHS", "ANY_LENGTHS"])
def test_every_routine_runs_and_agrees_with_its_entry(kind, monkeypatch):
    served = set()

    def noting(apply, call, builder):
        if is_done := apply(call, builder):
            served.add(call.operator)
        return is_done

    for table in (rules.KNOWN_LENGTHS, rules.ANY_LENGTHS):
        monkeypatch.setattr(table, "apply", functools.partial(noting, table.apply))
    # The samples of arithmetic are floats, and its routines are for integers.
    entries = [
        e for e in entries_in(getattr(rules, kind)) if "pointwise" not in operator_of(e).kind
    ]
    assert_as_entries(entries)
    missed = {e.schema.full_name for e in entries if operator_of(e) not in served}
    assert not missed - UNREACHED.keys()
