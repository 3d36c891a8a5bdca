"""Einstein summation, planned from shapes as a sequence of products of two operands."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.kernels import products
from runtime.kernels.shapes import Shape

Trim = tuple[tuple[tuple[int, int], ...], tuple[int, ...]]
Step = tuple[int, int, str]

LETTERS = string.ascii_uppercase + string.ascii_lowercase
_FEW_PRODUCTS = 4096  # Up to here NumPy's plain loop beats arranging the operands for BLAS.


def contract(a: np.ndarray, b: np.ndarray, equation: str) -> np.ndarray:
    """Einsum of two operands, where each label is in two or three terms and once in each."""
    arrangement = arranged(equation, a.shape, b.shape)
    if arrangement is None:
        return np.einsum(equation, a, b, order="C")
    a_axes, a_shape, b_axes, b_shape, shape, axes = arrangement
    a, b = a.transpose(a_axes).reshape(a_shape), b.transpose(b_axes).reshape(b_shape)
    return products.matmul(a, b).reshape(shape).transpose(axes)


@functools.lru_cache(maxsize=512)
def arranged(equation: str, a_shape: Shape, b_shape: Shape) -> Any:
    """The transposes and reshapes around one matrix product, or None if that would not pay."""
    first, second, output = terms_of(equation)
    sizes = dict(zip(first + second, a_shape + b_shape, strict=True))
    batch = [label for label in output if label in first and label in second]
    rows = [label for label in output if label not in second]
    columns = [label for label in output if label not in first]
    inner = [label for label in first if label not in output]
    if math.prod(sizes.values()) <= _FEW_PRODUCTS or not inner or not rows + columns:
        return None

    def grouped(*groups: list[str]) -> Shape:
        return tuple(math.prod(sizes[label] for label in group) for group in groups)

    stack = [batch] if batch else []
    made = batch + rows + columns
    return (
        [first.index(label) for label in batch + rows + inner],
        grouped(*stack, rows, inner),
        [second.index(label) for label in batch + inner + columns],
        grouped(*stack, inner, columns),
        [sizes[label] for label in made],
        [made.index(label) for label in output],
    )


def aligned(equation: str, a_shape: Shape, b_shape: Shape) -> tuple[list[int], ...]:
    """For each operand, the transpose and reshape that line up the labels. Then the axes to sum."""
    first, second, output = terms_of(equation)
    labels = [*output, *[label for label in first if label not in output]]
    plan = []
    for term, shape in ((first, a_shape), (second, b_shape)):
        plan.append([term.index(label) for label in labels if label in term])
        plan.append([shape[term.index(label)] if label in term else 1 for label in labels])
    return *plan, [*range(len(output), len(labels))]


def terms_of(equation: str) -> list[str]:
    return equation.replace("->", ",").split(",")


def solved_for(equation: str, position: int) -> str:
    """The equation in which the output and one of the two operands have changed places."""
    first, second, output = terms_of(equation)
    return f"{output},{second}->{first}" if position == 0 else f"{first},{output}->{second}"


def plan(
    equation: str, shapes: Sequence[Sequence[int]]
) -> tuple[list[Trim], list[Step], Shape | None]:
    """How to evaluate `equation`, as three things.

    For each operand, the pairs of axes whose diagonal to take and then the axes to sum. The steps,
    each of which contracts two terms and appends the result to them. The axes' final order, or
    None if they are in it already.
    """
    # A size that is traced would have to be fixed, to serve as a key.
    is_plain = all([type(size) is int for shape in shapes for size in shape])
    return (_plan if is_plain else _plan.__wrapped__)(equation, tuple(map(tuple, shapes)))


@functools.lru_cache(maxsize=512)
def _plan(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[Trim], list[Step], Shape | None]:
    terms, output = _parse(equation, [len(shape) for shape in shapes])
    sizes = _sizes(terms, shapes)
    # An axis that broadcasts is constant along its label, so it is as good as absent.
    present = [
        {label for label, size in zip(term, shape, strict=True) if size == sizes[label]}
        for term, shape in zip(terms, shapes, strict=True)
    ]
    trims = []
    for at, term in enumerate(terms):
        needed = set(output).union(*present[:at], *present[at + 1 :])
        trim, terms[at] = _trim(term, present[at] & needed)
        trims.append(trim)
    steps = _steps(terms, output, sizes)
    in_order = steps or terms[0] == output
    return trims, steps, None if in_order else tuple(map(terms[0].index, output))


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the output, with unused letters for the ellipsis."""
    left, arrow, output = equation.replace(" ", "").replace("...", "…").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"the equation has {len(terms)} terms, for {len(ranks)} operands")
    for term in (*terms, output):
        if not set(term.replace("…", "", 1)) <= set(LETTERS):
            raise ValueError("each term must be letters, with at most one '...'")
    covered = [rank - len(term.replace("…", "")) for term, rank in zip(terms, ranks, strict=True)]
    for at, (term, count) in enumerate(zip(terms, covered, strict=True)):
        if count < 0 or (count and "…" not in term):
            raise ValueError(
                f"operand {at} has {ranks[at]} dimensions, which its term does not fit"
            )
    if not arrow:
        output = "…" + "".join(label for label in LETTERS if left.count(label) == 1)
    for label in output.replace("…", ""):
        if output.count(label) > 1 or label not in left:
            raise ValueError(f"the output label {label!r} is repeated, or is in no operand")
    spare = "".join(label for label in LETTERS if label not in left)[: max(covered)]
    if len(spare) < max(covered):
        raise ValueError(f"an equation can have at most {len(LETTERS)} distinct axes")
    terms = [t.replace("…", spare[len(spare) - n :]) for t, n in zip(terms, covered, strict=True)]
    return terms, output.replace("…", spare)


def _sizes(terms: list[str], shapes: tuple[Shape, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for at, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        for axis, (label, size) in enumerate(zip(term, shape, strict=True)):
            known = sizes.setdefault(label, size)
            if size != shape[term.index(label)] or (size != known and 1 not in (size, known)):
                raise ValueError(
                    f"dimension {axis} of operand {at} has size {size}, which does not match "
                    "another dimension with its label"
                )
            if size is not known and known == 1:
                sizes[label] = size
    return sizes


def _trim(term: str, kept: set[str]) -> tuple[Trim, str]:
    diagonals = []
    for label in dict.fromkeys(term):
        while term.count(label) > 1:
            first = term.index(label)
            diagonals.append((first, term.index(label, first + 1)))
            term = term.replace(label, "", 2) + label
    summed = tuple(axis for axis, label in enumerate(term) if label not in kept)
    return (tuple(diagonals), summed), "".join(label for label in term if label in kept)


def _steps(terms: list[str], output: str, sizes: dict[str, int]) -> list[Step]:
    path: list[Any] = [(0, 1)] * (len(terms) - 1)
    if len(terms) > 2:
        models = [np.broadcast_to(0.0, [sizes[label] for label in term]) for term in terms]
        equation = f"{','.join(terms)}->{output}"
        path = np.einsum_path(equation, *models, optimize=("greedy", 2**62))[0][1:]
    terms, live, steps = list(terms), list(range(len(terms))), []
    for group in path:
        joined = [live.pop(at) for at in sorted(group, reverse=True)]
        left = joined.pop()
        while joined:
            right = joined.pop()
            needed = output + "".join(terms[at] for at in live + joined)
            labels = dict.fromkeys(terms[left] + terms[right])
            made = (
                "".join(label for label in labels if label in needed) if live + joined else output
            )
            steps.append((left, right, f"{terms[left]},{terms[right]}->{made}"))
            left = len(terms)
            terms.append(made)
        live.append(left)
    return steps


def tensordot_equation(ranks: Shape, first: Sequence[int], second: Sequence[int]) -> str:
    """The equation that sums axes `first` of one operand against axes `second` of the other."""
    if len(first) != len(second):
        raise ValueError("both lists of dimensions must have the same length")
    first = np.lib.array_utils.normalize_axis_tuple(tuple(first), ranks[0])
    second = np.lib.array_utils.normalize_axis_tuple(tuple(second), ranks[1])
    left, right = LETTERS[: ranks[0]], list(LETTERS[ranks[0] : sum(ranks)])
    for one, other in zip(first, second, strict=True):
        right[other] = left[one]
    both = left + "".join(right)
    return f"{left},{''.join(right)}->{''.join(c for c in both if both.count(c) == 1)}"


def chain_order(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """The cheapest way to multiply a chain whose matrix i is sizes[i] by sizes[i + 1].

    Each step multiplies two terms into the place of the first, so the product ends in place 0.
    """
    count = len(sizes) - 1
    best: dict[tuple[int, int], tuple[int, list[tuple[int, int]]]] = {
        (i, i + 1): (0, []) for i in range(count)
    }
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            j = i + length
            cost, k = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )
            best[i, j] = cost, [*best[i, k][1], *best[k, j][1], (i, k)]
    return best[0, count][1]
