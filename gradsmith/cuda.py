"""Lets a program that chooses its device find that there is only the CPU."""

__all__ = ["device_count", "is_available"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0
