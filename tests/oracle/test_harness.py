"""The comparison with PyTorch notices each kind of fault that is planted in our side of it."""

import pytest

import gradsmith as gs


def wrong_tangent(x):
    primal, tangent = gs.autograd.forward_ad.unpack_dual(x)
    return x.sin() if tangent is None else gs.autograd.forward_ad.make_dual(primal.sin(), tangent)


FAULTS = {
    "value 0 differs": lambda x: x.sin() * (1 + 1e-6),
    "value 0 is float32": lambda x: x.sin().float(),
    "value raised": lambda x: x.sum(99),
    ": gradient 0 differs": lambda x: x.sin() + (x - x.detach()).nan_to_num(),
    "second gradient 0 differs": lambda x: x.sin() + (x - x.detach()).nan_to_num() ** 2,
    "tangent 0 differs": wrong_tangent,
}


def planted(fault):
    return lambda lib, x: fault(x) if lib is gs else lib.sin(x)


@pytest.mark.parametrize("report", FAULTS)
def test_planted_fault_is_reported(oracle, report):
    with pytest.raises(pytest.fail.Exception, match=report):
        oracle.check("sin", call=planted(FAULTS[report]), dtypes=["float64"])


def test_declared_difference_excuses_only_its_own_stage(oracle):
    options = {"call": planted(wrong_tangent), "dtypes": ["float64"]}
    oracle.check("sin", better={"planted": lambda m: m.stage == "tangent"}, **options)
    with pytest.raises(pytest.fail.Exception, match="tangent"):
        oracle.check("sin", better={"elsewhere": lambda m: m.stage == "gradient"}, **options)
