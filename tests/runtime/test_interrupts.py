"""Ctrl-C is injected before each instruction of a program in turn, and must leave nothing behind."""

import contextlib
import gc
import itertools
import sys
import threading

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.utils.checkpoint import checkpoint
from runtime.graph.recording import mode, switched
from runtime.scopes import ensured, errstate, scope

pytestmark = pytest.mark.usefixtures("own_locks")


def interrupted(program, position):
    """The interrupt, with the frames that a notebook would keep; None if the program ended first."""
    countdown = itertools.count(position, -1)

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(countdown) == 0:
            raise KeyboardInterrupt
        return trace

    outer = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 wants this before `settrace`.
    gc.disable()  # The finalizer of another test's garbage would swallow the interrupt.
    sys.settrace(trace)
    try:
        program()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.settrace(outer)
        gc.enable()
    assert next(countdown) >= 0, f"interrupt {position} was swallowed"
    return None


def interrupts(program, stride=1):
    program()  # Whatever loads on first use has now loaded.
    for position in itertools.count(0, stride):
        interrupt = interrupted(program, position)
        if interrupt is None:
            assert position > 20
            return
        yield position


@pytest.fixture
def modes():
    before = dict(vars(mode))
    yield before
    vars(mode).update(before)


BLOCKS = {
    "no_grad": gs.no_grad,
    "inference_mode": gs.inference_mode,
    "sorted": autograd.sorted_accumulation,
    "strong_zero": autograd.strong_zero,
    "anomaly": autograd.detect_anomaly,
    "profile": autograd.profiler.profile,
    "interceptor": lambda: switched(interceptor=object(), transforms=1),
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_block_leaves_no_mode_behind(block, modes):
    def program():
        with block(), gs.no_grad():
            with gs.enable_grad():
                pass

    for position in interrupts(program):
        assert vars(mode) == modes, position


def test_an_enclosing_block_outlives_an_interrupt_that_is_caught_inside_it(modes):
    switch = gs.no_grad()

    def program():
        with switch, gs.enable_grad():
            pass

    with switch:
        for position in interrupts(program):
            assert not gs.is_grad_enabled(), position
    assert vars(mode) == modes


def test_an_interrupt_while_an_error_is_on_its_way_out(modes):
    @gs.no_grad()
    @autograd.detect_anomaly()
    def fails():
        raise KeyError

    def program():
        with contextlib.suppress(KeyError):
            fails()

    for position in interrupts(program):
        assert vars(mode) == modes, position


def test_what_is_ensured_is_finished():
    cells = [0, 0]

    def put_back():
        cells[0] = 0
        cells[1] = 0

    @scope
    def changed():
        with ensured(put_back):
            cells[0] = 1
            cells[1] = 1
            yield

    def program():
        with changed():
            assert cells == [1, 1]

    for position in interrupts(program):
        assert cells == [0, 0], position


def test_numpy_s_error_state_is_put_back():
    def program():
        with errstate(divide="call", call=print):
            assert np.geterr()["divide"] == "call"

    before = np.geterr(), np.geterrcall()
    for position in interrupts(program):
        assert (np.geterr(), np.geterrcall()) == before, position


def overwriting(x):
    u = x * 2
    u[0] = u[1] * u[1]
    return u.sum()


def backward_of(function):
    x = gs.ones(2, requires_grad=True)
    function(x).backward()
    return x.grad[1].item()


# Each gives 8. The strides keep the cost down, which grows with the square of a program's length.
CALLS = {
    "grad": (lambda: gs.func.grad(overwriting)(np.ones(2))[1] - 2, 101),
    "jvp": (lambda: gs.func.jvp(overwriting, (np.ones(2),), (np.ones(2),))[1] - 2, 503),
    "in place": (lambda: backward_of(lambda x: (x * 8).relu_().sum()), 31),
    "checkpoint": (lambda: backward_of(lambda x: checkpoint(gs.dot, x, 4 * x)), 101),
}


@pytest.mark.parametrize("call, stride", CALLS.values(), ids=CALLS)
def test_our_own_calls_leave_no_mode_behind(call, stride, modes):
    with np.errstate():  # A kernel's own `np.errstate` is NumPy's to close.
        for position in interrupts(call, stride):
            assert vars(mode) == modes, position
    assert call() == 8


def test_a_switch_that_acts_at_once_is_never_half_set(modes):
    def program():
        gs.set_grad_enabled(False)
        gs.set_grad_enabled(True)

    x = gs.ones(1, requires_grad=True)
    for position in interrupts(program):
        assert (x * x).requires_grad == gs.is_grad_enabled(), position
        gs.set_grad_enabled(True)


def test_a_block_can_be_entered_by_hand_or_on_a_stack(modes):
    switch = gs.no_grad()
    switch.__enter__()
    assert hasattr(switch, "__exit__") and not gs.is_grad_enabled()
    switch.__exit__(None, None, None)
    with contextlib.ExitStack() as stack:
        stack.enter_context(switch)
        stack.enter_context(autograd.detect_anomaly())
        assert not gs.is_grad_enabled() and autograd.is_anomaly_enabled()
    assert vars(mode) == modes


def test_a_generator_s_block_ends_in_the_thread_where_it_began(modes):
    def steps():
        with gs.no_grad():
            yield

    generator = steps()
    next(generator)
    worker = threading.Thread(target=generator.close)
    worker.start()
    worker.join()
    assert vars(mode) == modes
