"""Schedules against their formulas and PyTorch, and across a checkpoint."""

import io
import math
import warnings

import numpy as np
import pytest

import gradsmith as gs
from gradsmith.optim import lr_scheduler

SCHEDULES = {
    "step": lambda s, o, **k: s.StepLR(o, 3, 0.5, **k),
    "multi": lambda s, o, **k: s.MultiStepLR(o, [0, 2, 5, 5], **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.9, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.2, 0.9, 9, **k),
    "linear to zero": lambda s, o, **k: s.LinearLR(o, 1.0, 0.0, 9, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 9, 2.0, **k),
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda e: 1 / (e + 2), math.cos], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda e: 1 - e / 50, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 4, 0.01, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 7, 2, 0.01, **k),
    "cyclic": lambda s, o, **k: s.CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, "triangular2", **k),
    "cyclic range": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.1, 2, mode="exp_range", gamma=0.9, **k),
    "cyclic custom": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda c: 1 / c, **k),
    "one cycle": lambda s, o, **k: s.OneCycleLR(o, [0.1, 0.3], 14, **k),
    "three phases": lambda s, o, **k: s.OneCycleLR(
        o, 0.1, epochs=5, steps_per_epoch=3, anneal_strategy="linear", three_phase=True, **k
    ),
}
COMBINED = {
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 5), s.ConstantLR(o, 0.5, 2)], [3, 8]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.CosineAnnealingLR(o, 9)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[0.005, 0]),
    "plateau up": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.3, "abs"),
}
METRICS = [3, 2, 2, 2.1, 2.5, 1, 1.2, 1.1, 3.2, 4, 1, 1, 1, 1]


def optimizer_of(lib, name="SGD"):
    a, b = (lib.ones(1, requires_grad=True) for _ in range(2))
    return getattr(lib.optim, name)([{"params": [a], "lr": 0.5}, {"params": [b]}], lr=0.1)


def follow(scheduler, epochs):
    seen = []
    for epoch in epochs:
        groups = scheduler.optimizer.param_groups
        assert scheduler.get_last_lr() == [group["lr"] for group in groups]
        seen += [(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in groups]
        scheduler.optimizer.step()
        scheduler.step(*[METRICS[epoch]] * hasattr(scheduler, "patience"))
    return seen


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES | COMBINED)
def test_rates_and_momenta_agree_with_pytorch(name, optimizer):
    torch = pytest.importorskip("torch")
    make = (SCHEDULES | COMBINED)[name]
    ours, theirs = (
        follow(make(lib.optim.lr_scheduler, optimizer_of(lib, optimizer)), range(14))
        for lib in (gs, torch)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_by_last_epoch_and_jumping_agree_with_pytorch(name):
    torch = pytest.importorskip("torch")
    results = []
    for lib in (gs, torch):
        optimizer, make = optimizer_of(lib), SCHEDULES[name]
        follow(make(lib.optim.lr_scheduler, optimizer), range(3))
        scheduler = make(lib.optim.lr_scheduler, optimizer, last_epoch=2)
        results.append(follow(scheduler, range(5)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            scheduler.step(9.5 if name == "restarts" else 7)
        results[-1] += follow(scheduler, range(3))
    np.testing.assert_allclose(*results, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES | COMBINED)
def test_a_schedule_continues_exactly_from_a_file(name):
    whole, resumed = (
        (SCHEDULES | COMBINED)[name](lr_scheduler, optimizer_of(gs)) for _ in range(2)
    )
    follow(whole, range(4))
    gs.save([whole.optimizer.state_dict(), whole.state_dict()], file := io.BytesIO())
    for holder, state in zip(
        (resumed.optimizer, resumed), gs.load(io.BytesIO(file.getvalue())), strict=True
    ):
        holder.load_state_dict(state)
    assert follow(resumed, range(4, 14)) == follow(whole, range(4, 14))


def test_cosine_follows_its_formula_past_the_bottom():
    rates = follow(lr_scheduler.CosineAnnealingLR(optimizer_of(gs), 4), range(12))[::2]
    expected = 0.25 * (1 + np.cos(np.pi * np.arange(12) / 4))
    np.testing.assert_allclose([rate for rate, _ in rates], expected, atol=1e-15)


def test_a_chain_inside_a_sequence_starts_from_its_first_epoch():
    s, o = lr_scheduler, optimizer_of(gs)
    chain = s.ChainedScheduler([s.ConstantLR(o, 0.25, 3), s.ExponentialLR(o, 0.9)])
    rates = follow(s.SequentialLR(o, [chain, s.StepLR(o, 2, 0.1)], [5]), range(8))[::2]
    factors = [0.25, 0.25 * 0.9, 0.25 * 0.9**2, 0.9**3, 0.9**4, 1, 1, 0.1]
    np.testing.assert_allclose([rate for rate, _ in rates], 0.5 * np.array(factors))


def test_a_subclass_needs_only_get_lr():
    class Inverse(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [base / (self.last_epoch + 1) for base in self.base_lrs]

    assert [rate for rate, _ in follow(Inverse(optimizer_of(gs)), range(2))] == [
        0.5,
        0.1,
        0.25,
        0.05,
    ]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s, o: follow(s.OneCycleLR(o, 0.1, 5), range(6)), "total_steps is 5"),
        (lambda s, o: s.OneCycleLR(o, 0.1), "total_steps"),
        (lambda s, o: s.OneCycleLR(optimizer_of(gs, "Adagrad"), 0.1, 5), "cycle_momentum=False"),
        (lambda s, o: s.LambdaLR(o, [abs]), "2 values"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]), "0 milestones"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict(s.LinearLR(o).state_dict()), "another kind"),
    ],
)
def test_bad_arguments_are_named(use, message):
    with pytest.raises(ValueError, match=message):
        use(lr_scheduler, optimizer_of(gs))
