"""What the front end knows of Python and its libraries. Each module fills the registry."""

from gradsmith.frontend.known import (  # noqa: F401
    builtins,
    draws,
    math,
    numpy,
    pandas,
    printing,
    scipy,
    standard,
    threads,
    walks,
)
