"""Lets a program that chooses its device find that there is only the CPU."""

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """Seeds every GPU, of which there are none. PyTorch's does nothing without one either."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Frees the idle memory of every GPU, of which there are none."""
