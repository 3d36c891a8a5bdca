"""Derivatives of functions, as functions. docs/func.md is the manual.

Pass Tensors and the function sees Tensors. Pass ndarrays and it sees arrays with NumPy's meaning.
"""

from gradsmith._transforms._forward import jvp
from gradsmith._transforms._jacobians import hessian, hvp, jacfwd, jacrev
from gradsmith._transforms._linear import linearize
from gradsmith._transforms._modules import functional_call, stack_module_state
from gradsmith._transforms._reverse import grad, grad_and_value, value_and_grad, vjp
from gradsmith._transforms._scan import scan
from gradsmith._transforms._sparsity import sparse_hessian, sparse_jacobian
from gradsmith._transforms._vmap import vmap
from gradsmith.func._fixed_point import fixed_point, implicit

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
