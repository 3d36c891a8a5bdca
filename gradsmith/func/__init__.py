"""Derivatives of functions, as functions. docs/func.md is the manual.

Pass Tensors and the function sees Tensors. Pass ndarrays and it sees arrays with NumPy's meaning.
"""

from gradsmith.func._fixed_point import fixed_point, implicit
from gradsmith.func._forward import jvp
from gradsmith.func._jacobians import hessian, hvp, jacfwd, jacrev
from gradsmith.func._linear import linearize
from gradsmith.func._modules import functional_call, stack_module_state
from gradsmith.func._reverse import grad, grad_and_value, value_and_grad, vjp
from gradsmith.func._scan import scan
from gradsmith.func._sparsity import sparse_hessian, sparse_jacobian
from gradsmith.func._vmap import vmap

__all__ = [
    "fixed_point",
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "hvp",
    "implicit",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "scan",
    "sparse_hessian",
    "sparse_jacobian",
    "stack_module_state",
    "value_and_grad",
    "vjp",
    "vmap",
]
