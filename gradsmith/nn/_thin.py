"""Layers that only remember the options of one function, declared like dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from gradsmith.nn._module import Module


class Thin(Module):
    """Calls a function on its inputs, with its own fields as keyword arguments."""

    _function: ClassVar[Callable[..., Any]]
    _defaults: ClassVar[dict[str, Any]]
    # `repr` leaves these options out while they have their default.
    _quiet: ClassVar[tuple[str, ...]] = ("inplace", "return_indices", "divisor_override")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # The `__init__` that dataclasses writes does not call its base's.
        layer = super().__new__(cls)
        Module.__init__(layer)
        return layer

    def __post_init__(self, *init_only: Any) -> None:
        """Check or complete the options."""

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults}

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        return type(self)._function(*inputs, **named_inputs, **self._options())

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._defaults}
        return ", ".join(
            f"{name}={value!r}"
            for name, value in values.items()
            if name not in self._buffers
            and not (name in self._quiet and value == self._defaults[name])
        )


T = TypeVar("T", bound=Thin)


@dataclass_transform(eq_default=False)
def calls(function: Callable[..., Any]) -> Callable[[type[T]], type[T]]:
    """Make a `Thin` class call `function`. Its annotated fields become its arguments."""

    def declare(cls: type[T]) -> type[T]:
        cls.__doc__ = (
            cls.__doc__ or f"Applies `{function.__name__.lstrip('_')}` with the options given here."
        )
        record: Any = dataclasses.dataclass(eq=False, repr=False, match_args=False)(cls)
        cls._function = function
        cls._defaults = {field.name: field.default for field in dataclasses.fields(record)}
        for name in cls._defaults.keys() & vars(cls).keys():
            # A default left on the class would hide a buffer of that name.
            delattr(cls, name)
        return cls

    return declare
