"""A module's public names, found from what it holds instead of being listed again."""

from collections.abc import Collection
from typing import Any


def publish(
    scope: dict[str, Any], also: Collection[str] = (), internal: Collection[str] = ()
) -> None:
    """Set `__all__` in a module's globals: to its operators, and to the functions and classes that
    it or its submodules define, apart from the submodules named `internal`.

    Type checkers find the same names by themselves. They would take a computed `__all__` for an
    empty one, so the module does not assign it.
    """
    names, own = set(also), scope["__name__"]
    for name, value in scope.items():
        home = getattr(value, "__module__", "") if callable(value) else ""
        parent, _, last = home.rpartition(".")
        if home == own or (parent in (own, "generated") and last not in internal):
            names.add(name)
    scope["__all__"] = sorted(name for name in names if not name.startswith("_"))
