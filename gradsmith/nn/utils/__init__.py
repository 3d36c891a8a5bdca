"""Gradient clipping, flat parameter vectors, reparametrised weights and packed sequences."""

from gradsmith.nn.utils import parametrizations, parametrize, rnn
from gradsmith.nn.utils._clipping import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from gradsmith.nn.utils._vectors import parameters_to_vector, vector_to_parameters
from gradsmith.nn.utils._weight_norms import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
