"""How a loss turns one value for each element into its result."""

import warnings

from runtime.tensor import Tensor


def chosen(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    """The checked `reduction`, unless one of the two flags that it replaced is given."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
        message = f"size_average and reduce are deprecated: pass reduction={reduction!r}"
        warnings.warn(message, stacklevel=3)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()
