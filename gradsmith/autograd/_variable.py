"""The spelling by which older PyTorch programs make a leaf."""

from runtime.errors import BadType, describe
from runtime.tensor import Tensor


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """`data.detach().requires_grad_(requires_grad)`."""
    if not isinstance(data, Tensor):
        raise BadType(f"Variable: expected a tensor, got {describe(data)}")
    return data.detach().requires_grad_(requires_grad)
