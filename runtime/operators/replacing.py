"""An operator in the place of the function that its entry `replaces`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from runtime.errors import BadType


def standing_in(
    original: Callable[..., Any], operator: Callable[..., Any], names: Mapping[str, str]
) -> Callable[..., Any]:
    """`operator`, called as `original` is. `names` has its argument for each of the original's."""
    signature = inspect.signature(original)

    def call(*arguments: object, **keywords: object) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        for name in given.keys() - names.keys():
            default = signature.parameters[name].default
            if type(given[name]) is not type(default) or given[name] != default:
                raise BadType(
                    f"{operator.__name__}: the entry that stands in for this call has no argument "
                    f"for `{name}`. Add one to its schema."
                )
        return operator(**{names[name]: value for name, value in given.items() if name in names})

    return call
