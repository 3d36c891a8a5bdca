"""Which axis runs innermost: in a loop, and in the memory of what a loop makes."""

from collections.abc import Sequence

from gradsmith._compiler.backends.c.sizes import Int, usual
from gradsmith._compiler.backends.c.steps import Shape, View

SHORT = 8  # An axis with fewer elements does not fill a vector.
_LONG = 2 * SHORT

Axis = tuple[Int, list[Int]]  # An extent, and each view's stride along it.


def axis_order(shape: Shape, views: Sequence[View]) -> list[int]:
    """The axes as they are, unless another than the last is better for vectors.

    Such an axis is long where the last is short, as with points in space, or has fewer of the
    views stride along it, as after a transpose.
    """
    spanning = [axis for axis, extent in enumerate(shape) if extent != 1]
    choices = [axis for axis in spanning[:-1] if usual(shape[axis]) >= _LONG]
    if choices and usual(merged(shape, views, spanning)[-1][0]) >= SHORT:
        choices.append(spanning[-1])

    def strided(axis: int) -> int:
        return sum(view.strides[axis] not in (-1, 0, 1) for view in views)

    inner = min(reversed(choices), key=strided, default=len(shape) - 1)
    return sorted(range(len(shape)), key=lambda axis: axis == inner)


def merged(shape: Shape, views: Sequence[View], order: Sequence[int]) -> list[Axis]:
    """The axes in this order, with neighbours joined where every view runs through both."""
    result: list[Axis] = []
    for axis in order:
        extent, strides = shape[axis], [view.strides[axis] for view in views]
        if result and result[-1][1] == [stride * extent for stride in strides]:
            extent *= result.pop()[0]
        result.append((extent, strides))
    return result
