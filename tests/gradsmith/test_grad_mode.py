import threading

import pytest

import gradsmith as gs

OFF = [gs.no_grad, gs.inference_mode, lambda: gs.set_grad_enabled(False)]


@pytest.mark.parametrize("switch", OFF)
def test_a_block_restores_the_mode_even_after_an_exception(switch):
    with pytest.raises(KeyError), switch():
        with gs.enable_grad():
            assert gs.is_grad_enabled()
        assert not gs.is_grad_enabled()
        raise KeyError
    assert gs.is_grad_enabled()


@pytest.mark.parametrize("switch", [*OFF, lambda: gs.no_grad, lambda: gs.inference_mode])
def test_a_decorator_acts_only_during_calls(switch):
    decorated = switch()(gs.is_grad_enabled)
    assert gs.is_grad_enabled() and not decorated() and gs.is_grad_enabled()


def test_a_generator_does_not_lend_its_mode_to_its_consumer():
    @gs.no_grad()
    def modes():
        try:
            assert (yield gs.is_grad_enabled()) == "sent"
            yield gs.is_grad_enabled()
        finally:
            seen.append(gs.is_grad_enabled())

    generator = modes()
    seen = [next(generator), gs.is_grad_enabled(), generator.send("sent")]
    generator.close()
    assert seen == [False, True, False, False] and gs.is_grad_enabled()


def test_set_grad_enabled_acts_at_once_and_in_one_thread():
    seen = []
    gs.set_grad_enabled(False)
    try:
        worker = threading.Thread(target=lambda: seen.append(gs.is_grad_enabled()))
        worker.start()
        worker.join()
        assert seen == [True] and not gs.is_grad_enabled()
    finally:
        gs.set_grad_enabled(True)


def test_one_switch_can_be_nested_in_itself():
    switch = gs.no_grad()
    with switch, switch:
        assert not gs.is_grad_enabled()
    assert gs.is_grad_enabled()
