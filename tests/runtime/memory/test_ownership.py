"""Reference counts tell who can see an array, and are not used where they cannot."""

import runpy
import sys

import numpy as np

from runtime.memory import ownership


def test_an_array_is_unshared_only_while_one_variable_reaches_it():
    array = np.empty(3)
    answers = [ownership.unshared(array)]
    view = array[:]
    answers += [ownership.unshared(array), ownership.unshared(view)]
    del array
    answers.append(ownership.unshared(view))
    assert answers == [True, False, False, True]


def test_counts_that_miss_a_holder_are_never_believed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "getrefcount", lambda value: 2)
        blind = runpy.run_path(ownership.__file__)
    kept = np.zeros(3)
    assert not np.shares_memory(blind["fresh"](kept), kept)
