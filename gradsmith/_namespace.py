"""The names of `gradsmith` that load on first use: operators and subpackages."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from runtime import generator
from runtime.operators import registry

SUBMODULES = frozenset(
    "autograd backends cuda distributed distributions fft func linalg nn numpy optim random scipy "
    "special utils".split()
)
_LAYERS = (
    "avg_pool1d bilinear celu conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
    "conv_transpose3d cosine_similarity group_norm layer_norm max_pool1d max_pool2d max_pool3d "
    "pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm selu threshold"
).split()
_SHORT_TIME = (
    "stft istft bartlett_window blackman_window hamming_window hann_window kaiser_window"
).split()
_ELSEWHERE = {
    **dict.fromkeys(_SHORT_TIME, "gradsmith._short_time"),
    **dict.fromkeys(("get_num_threads", "set_num_threads"), "gradsmith._threads"),
    **dict.fromkeys(_LAYERS, "gradsmith.nn.functional"),
    "einsum": "gradsmith._contractions",
    "tensordot": "gradsmith._contractions",
    "compile": "gradsmith._compiler.api",
    "export": "gradsmith._compiler.backends.export.exporting",
    "vmap": "gradsmith._transforms._vmap",
    "save": "gradsmith._serialization",
    "load": "gradsmith._serialization",
}

# Operators that belong to another namespace, or that are only methods and attributes of Tensor.
_OTHER_FAMILIES = ("nn_", "numpy_")
_OTHER_PREFIXES = ("_", "linalg_", "fft_", "special_", "new_")
_ONLY_METHODS = frozenset(
    "H T contiguous expand expand_as index mH mT repeat reshape_as sum_to_size unfold view "
    "view_as".split()
)


@functools.cache
def operator_names() -> frozenset[str]:
    """The operators that are `gradsmith.NAME`."""
    pack = registry.built_in()
    return frozenset(
        name
        for name, place in pack.functions.items()
        if not place.startswith(_OTHER_FAMILIES)
        and not name.startswith(_OTHER_PREFIXES)
        and name not in _ONLY_METHODS
    )


def lazy_names() -> set[str]:
    return {*operator_names(), *SUBMODULES, *_ELSEWHERE, "default_generator"}


def resolve(name: str) -> Any:
    if name in SUBMODULES:
        return importlib.import_module(f"gradsmith.{name}")
    if name in _ELSEWHERE:
        return getattr(importlib.import_module(_ELSEWHERE[name]), name)
    if name == "default_generator":
        return generator.default_generator()
    return operator(name)


def operator(name: str) -> Any:
    if name.startswith("_") or name not in operator_names():
        raise AttributeError(f"module 'gradsmith' has no attribute {name!r}")
    return getattr(registry.ops, name)
