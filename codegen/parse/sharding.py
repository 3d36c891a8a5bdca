"""Checks a `sharding` value: einsum notation, or the name of a rule in `gradsmith.distributed`."""

from __future__ import annotations

import re

from codegen.diagnostics import Mistake, counted, listing, nearest
from codegen.parse.reading import Text
from codegen.parse.schema import Schema

NAMED_RULES = (
    "along",
    "attention",
    "cross_entropy",
    "embedding",
    "embedding_backward",
    "equation",
    "expand",
    "layer_norm",
    "like",
    "linear",
    "matmul",
    "matrices",
    "permute",
    "reshape",
    "rows",
    "slice",
    "slice_backward",
    "slice_put",
    "stack",
    "unbind",
    "whole",
)
_OPERAND = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def parse_sharding(text: Text, schema: Schema) -> str:
    value = "".join(text.value.split())
    if "->" not in value:
        if value not in NAMED_RULES:
            otherwise = (
                f"write einsum notation such as `mk,kn->mn`, or one of {listing(NAMED_RULES)}"
            )
            message = f"unknown sharding rule `{value}`"
            raise Mistake(text.whole, message, nearest(value, NAMED_RULES, otherwise))
        return value
    inputs, outputs = (side.split(",") for side in value.split("->", 1))
    if not all(map(_OPERAND.fullmatch, (*inputs, *outputs))):
        hint = "label each axis with a letter, as in `mk,kn->mn`"
        raise Mistake(text.whole, f"`{value}` is not einsum notation", hint)
    for what, given, needed in (
        ("input", inputs, schema.tensors),
        ("output", outputs, schema.returns),
    ):
        if len(given) != len(needed):
            message = (
                f"`{value}` has {counted(len(given), what)}, and `{schema.name}` has {len(needed)}"
            )
            raise Mistake(text.whole, message, f"give labels for each Tensor {what}")
    return value
