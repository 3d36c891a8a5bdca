"""Seeding and saving the default random number generator."""

from __future__ import annotations

from collections.abc import Iterator

from runtime.generator import Generator, default_generator
from runtime.scopes import ensured, scope
from runtime.tensor import Tensor

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def manual_seed(seed: int) -> Generator:
    """Make the random numbers that follow repeatable."""
    return default_generator().manual_seed(seed)


def seed() -> int:
    """Start from a seed that the system picks, and return it."""
    return default_generator().seed()


def initial_seed() -> int:
    return default_generator().initial_seed()


def get_rng_state() -> Tensor:
    return default_generator().get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator().set_state(new_state)


@scope
def fork_rng() -> Iterator[None]:
    """After this block, the generator is as it was before."""
    with ensured(set_rng_state, get_rng_state()):
        yield
