"""A package's public names, found from its modules instead of being listed again."""

from collections.abc import Collection
from typing import Any


def publish(
    package: dict[str, Any], also: Collection[str] = (), internal: Collection[str] = ()
) -> None:
    """Set `__all__`, in a package's globals, to the functions and classes that it imported from its
    own modules, apart from the modules named `internal`.

    Type checkers follow the package's `import *` lines. They would take a computed `__all__` that
    they could see for an empty one, so it is not assigned in the package itself.
    """
    names = set(also)
    for name, value in package.items():
        parent, _, home = getattr(value, "__module__", "").rpartition(".")
        if callable(value) and parent == package["__name__"] and home not in internal:
            names.add(name)
    package["__all__"] = sorted(name for name in names if not name.startswith("_"))
