"""Derivatives of functions, as functions. docs/func.md is the manual.

Pass Tensors and the function sees Tensors. Pass ndarrays and it sees arrays with NumPy's meaning.
"""

from gradsmith.func._fixed_point import fixed_point
from gradsmith.func._forward import jvp
from gradsmith.func._jacobians import hessian, hvp, jacfwd, jacrev
from gradsmith.func._modules import functional_call
from gradsmith.func._reverse import grad, grad_and_value, value_and_grad, vjp
from gradsmith.func._scan import scan

__all__ = [
    "fixed_point",
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "hvp",
    "jacfwd",
    "jacrev",
    "jvp",
    "scan",
    "value_and_grad",
    "vjp",
]
