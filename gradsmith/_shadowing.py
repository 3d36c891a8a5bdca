"""Imports the packages that gradsmith is built on, and makes sure that they are its own."""

import importlib


def _import_own(name: str) -> None:
    module = importlib.import_module(name)
    if not getattr(module, "_GRADSMITH", False):
        place = getattr(module, "__file__", None) or ", ".join(getattr(module, "__path__", [name]))
        raise ImportError(
            f"{place} shadows gradsmith's own `{name}` package. Rename it, or run Python from "
            "another folder."
        )


_import_own("runtime")
_import_own("generated")
