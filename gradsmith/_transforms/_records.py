"""What a dataclass derives from its fields moves with them, so it has to be derived again."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._transforms import _trees
from runtime.errors import BadValue
from runtime.operators.arguments import is_wrapped
from runtime.tensor import Tensor


def deriving(tree: object) -> list[Any]:
    """The dataclasses in a nest whose `__post_init__` has added to what they were given."""
    return [
        record
        for record in _trees.records(tree)
        if hasattr(record, "__post_init__") and _derived(record)
    ]


def _derived(record: Any) -> list[str]:
    given = {field.name for field in dataclasses.fields(record) if field.init}
    return sorted(_trees.attributes(record).keys() - given)


def after_deriving(
    records: Sequence[Any], function: Callable[..., Any], called: Callable[[Any], Any]
) -> Callable[..., Any]:
    """`function`, once each `__post_init__` has run again. `called` makes a callable rewritten."""

    def call(*arguments: object, **keywords: object) -> Any:
        for record in records:
            before, names = _values(record), _derived(record)
            is_repeatable = record.__post_init__.__code__.co_argcount == 1
            if is_repeatable:
                called(record.__post_init__)()
            pairs = zip(before, _values(record), strict=False)
            if not is_repeatable or not all(np.allclose(a, b, 1e-9, 0, True) for a, b in pairs):
                raise BadValue(
                    f"{type(record).__name__}.__post_init__ derives {', '.join(names)} from the "
                    "fields, and does not give the same again, so their derivatives would be lost. "
                    "Pass the fields in a dict, and build the object inside the function."
                )
        return called(function)(*arguments, **keywords)

    return call


def _values(record: object) -> list[Any]:
    leaves = [v.__gradsmith_tensor__() if is_wrapped(v) else v for v in _trees.leaves(record)]
    return [v.detach().clone() if isinstance(v, Tensor) else v for v in leaves]
