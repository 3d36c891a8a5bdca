"""`vmap`: a function of one example, run on a batch of them in one call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradsmith._tensors import is_wrapped
from gradsmith._transforms import _staging, _trees
from gradsmith._transforms._boundary import Boundary, for_numpy
from gradsmith._transforms._shipping import Shipped
from runtime.autograd.batching import batches
from runtime.autograd.batching.draws import Rewinder
from runtime.autograd.batching.jacobians import check_chunk_size
from runtime.autograd.batching.members import Diverged
from runtime.autograd.batching.plans import moved
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Group = range | np.ndarray | int  # Members that run as a batch, or one that runs alone.
_FEWEST = 8  # Members that repay a batch.


def vmap(
    func: Callable[..., Any],
    in_dims: object = 0,
    out_dims: object = 0,
    randomness: str = "error",
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that maps `func` over an axis of its positional arguments, and stacks the results.

    `in_dims` names that axis: one int for all, or a tuple nested like the arguments, with None for
    one that all members share. `out_dims` says in the same way where each result gets the axis.
    `randomness` is "error", "different" or "same". `chunk_size` bounds the members in one call.
    Members that take different branches get calls of their own.
    """
    if not callable(func):
        raise BadType(f"vmap: expected a function, got {describe(func)}")
    check_randomness("vmap", randomness)
    check_chunk_size("vmap", chunk_size)
    shipped, run = Shipped(func), _mapped

    @functools.wraps(func, updated=())
    def mapped(*arguments: object, **keywords: object) -> Any:
        return run(shipped.function, in_dims, out_dims, randomness, chunk_size, arguments, keywords)

    return _staging.staged(mapped, func, ("vmap", in_dims, out_dims, randomness, chunk_size))


def check_randomness(name: str, randomness: object) -> None:
    if randomness not in batches.RANDOMNESS:
        raise BadValue(
            f"{name}: randomness must be one of {batches.RANDOMNESS}, got {randomness!r}"
        )


def _mapped(
    func: Callable[..., Any],
    in_dims: object,
    out_dims: object,
    randomness: str,
    chunk_size: int | None,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    call = _Call(func, arguments, keywords, in_dims, out_dims, randomness)
    step = chunk_size or max(call.size, 1)
    everyone = range(call.size)
    waiting: list[Group] = [everyone[k : k + step] for k in range(0, call.size or 1, step)[::-1]]
    done: list[tuple[Group, list[Tensor]]] = []
    tries = call.size // _FEWEST + 1  # So the calls that come to nothing cost less than a loop.
    with call.boundary.inside():
        while waiting:
            group = waiting.pop()
            try:
                # The front end looks at what a run leaves behind, so the batch must end within one.
                done.append((group, call.boundary.call(call.run, (group,), draws=True)))
            except Diverged as diverged:
                if diverged.batch.level != call.level:
                    raise
                tries -= 1
                waiting += _parted(np.array(group), diverged.choices if tries > 0 else None)[::-1]
    return call.results(done)


def _parted(members: np.ndarray, choices: np.ndarray | None) -> list[Group]:
    """The members that chose alike stay together, if there are enough of them."""
    if choices is None:
        return list(members.tolist())
    order = np.argsort(choices, kind="stable")
    groups = np.split(members[order], np.unique(choices[order], return_index=True)[1][1:])
    return [item for g in groups for item in ([g] if len(g) >= _FEWEST else g.tolist())]


class _Call:
    def __init__(
        self,
        func: Callable[..., object],
        arguments: tuple[object, ...],
        keywords: dict[str, object],
        in_dims: object,
        out_dims: object,
        randomness: str,
    ) -> None:
        self.func, self.arguments, self.keywords = func, arguments, keywords
        self.out_dims, self.randomness = out_dims, randomness
        self.boundary = Boundary("vmap", (arguments, keywords))
        if type(in_dims) is not int and not isinstance(in_dims, tuple | list):
            raise BadValue(f"vmap: in_dims must be an int or a tuple, got {in_dims!r}")
        self.dims = list(_spread(in_dims, arguments, "in_dims"))
        self.stacks: dict[int, Tensor] = {}  # By the place of the leaf.
        sizes: dict[int, str] = {}
        for at, (path, leaf, dim) in enumerate(self.dims):
            if dim is not None:
                self.stacks[at] = self._stack(f"argument{path}", leaf, dim)
                sizes.setdefault(self.stacks[at].shape[0], f"argument{path}")
        if not sizes:
            raise BadValue(f"vmap: in_dims is {in_dims!r}, so no positional argument is batched")
        if len(sizes) > 1:
            listed = " and ".join(f"{size} for {name}" for size, name in sizes.items())
            raise BadValue(f"vmap: the axes that in_dims names must have one size, got {listed}")
        (self.size,) = sizes
        self.like: Any = None
        self.places: list[int | None] = []
        self.paths: list[str] = []
        self.draws = Rewinder() if randomness == "same" else None
        self.level = 0  # That of the latest batch.

    def _stack(self, name: str, leaf: object, dim: int) -> Tensor:
        if not (isinstance(leaf, Tensor | np.ndarray) or is_wrapped(leaf)):
            raise BadValue(
                f"vmap: in_dims is {dim} for {name}, which is {describe(leaf)} and no array. Give "
                "it None in in_dims."
            )
        tensor = self.boundary.tensor(leaf, name)
        if not -tensor.ndim <= dim < tensor.ndim:
            raise BadValue(f"vmap: in_dims is {dim} for {name}, which has {tensor.ndim} axes")
        if isinstance(leaf, np.ndarray) and mode.interceptor is None:
            tensor = ops.clone(tensor)  # A graph could not see a later write to the array.
        return moved(tensor, dim % tensor.ndim, 0)

    def run(self, group: Group) -> list[Tensor]:
        """The stack of each result for some of the members, or the result if it is not batched."""
        is_alone = isinstance(group, int)
        size = 1 if isinstance(group, int) else len(group)
        # What a member draws alone is its own, whatever the others do.
        randomness = "same" if is_alone and self.randomness == "different" else self.randomness
        with batches.opened(size, randomness, _forget_locals) as batch:
            batch.before_draw = self.draws.rewound() if self.draws else None
            batch.may_part, self.level = True, batch.level
            results, changed = self._on(batch, group)
        for at, stack in changed.items():
            self._write_back(at, _key(group), stack)
        return results

    def _on(self, batch: batches.Batch, group: Group) -> tuple[Any, dict[int, Tensor]]:
        if isinstance(group, int):
            members = {at: ops.clone(stack[group]) for at, stack in self.stacks.items()}
        else:
            is_all = type(group) is range and len(group) == self.size
            parts = {at: s if is_all else s[_key(group)] for at, s in self.stacks.items()}
            members = {at: batch.entered(part) for at, part in parts.items()}
        boxes = {at: member._box for at, member in members.items()}
        leaves = [leaf for _, leaf, _ in self.dims]
        for at, member in members.items():
            leaves[at] = for_numpy(member, True) if self.boundary.numpy else member
        result = self.boundary.call(self.func, self._arguments(leaves), self.keywords)
        if not _trees.leaves(result):
            raise BadValue(f"vmap: the function returned {result!r}, which holds no array")
        if self.places:
            what = "vmap: the result of each member"
            result = _trees.rebuilt(self.like, _trees.leaves_like(self.like, result, what))
        dims = self.out_dims
        if isinstance(dims, tuple | list) and len(dims) == 1 and not _trees.is_nest(result):
            dims = dims[0]
        self.like, self.places, self.paths, stacks = _trees.skeleton(result), [], [], []
        for path, leaf, dim in _spread(dims, result, "out_dims"):
            tensor = self.boundary.tensor(leaf, f"result{path}")
            if type(leaf) is float and not self.boundary.numpy:
                tensor = ops._cast(tensor, self._floating())
            if dim is None and batch.holds(tensor):
                raise BadValue(f"vmap: out_dims is None for result{path}, which is batched")
            if dim is not None and not -tensor.ndim - 1 <= dim <= tensor.ndim:
                raise BadValue(
                    f"vmap: out_dims is {dim} for result{path}, which has {tensor.ndim} axes"
                )
            self.paths.append(path)
            self.places.append(dim if dim is None else dim % (tensor.ndim + 1))
            stacks.append(ops.clone(tensor) if dim is None else batch.left(tensor))
        changed = [
            at
            for at, member in members.items()
            if member._box is not boxes[at]
            or (not member._box and write_log.version(member._array))
        ]
        return stacks, {at: batch.left(members[at]) for at in changed}

    def _floating(self) -> Any:
        """The dtype for a Python float, which another branch may put beside a tensor."""
        dtypes = [stack.dtype for stack in self.stacks.values() if stack.is_floating_point()]
        return max(dtypes, key=lambda dtype: dtype.itemsize, default=np.float64)

    def _arguments(self, leaves: list[Any]) -> list[Any]:
        """An argument without a batched leaf is passed as the very object that it is."""
        arguments, at = [], 0
        for argument in self.arguments:
            places = range(at, at := at + len(_trees.leaves(argument)))
            is_batched = any(place in self.stacks for place in places)
            own = leaves[places.start : places.stop]
            arguments.append(_trees.rebuilt(argument, own) if is_batched else argument)
        return arguments

    def _write_back(self, at: int, members: slice | np.ndarray, stack: Tensor) -> None:
        _, leaf, dim = self.dims[at]
        if isinstance(leaf, np.ndarray):
            np.moveaxis(leaf, dim, 0)[members] = for_numpy(stack, False)
        else:
            self.stacks[at][members] = stack

    def results(self, done: list[tuple[Group, list[Tensor]]]) -> Any:
        groups, found = zip(*done, strict=True)
        order = None
        if not all([isinstance(group, range) for group in groups]):
            order = np.argsort(np.hstack(groups))
        tensors = []
        for parts, place, path in zip(
            zip(*found, strict=True), self.places, self.paths, strict=True
        ):
            if place is None:
                if order is not None and not all(map(parts[0].equal, parts[1:])):
                    raise BadValue(f"vmap: out_dims is None for result{path}, which is batched")
                tensors.append(parts[0])
                continue
            if other := [part.shape for part in parts[1:] if part.shape[1:] != parts[0].shape[1:]]:
                raise RuntimeError(
                    f"vmap: the members give result{path} different shapes, "
                    f"{list(parts[0].shape[1:])} and {list(other[0][1:])}, so it cannot be stacked"
                )
            stack = parts[0] if len(parts) == 1 else ops.cat(list(parts), 0)
            stack = stack if order is None else stack[order]
            tensors.append(ops.clone(moved(stack, 0, place)) if place else stack)
        if not self.boundary.numpy or mode.transforms:
            # There is no variable here, so every history is another's.
            self.boundary.attached = True
        self.boundary.look_outside(tensors)
        return _trees.rebuilt(self.like, [self.boundary.returned(t, fresh=True) for t in tensors])


def _key(group: Group) -> slice | np.ndarray:
    if isinstance(group, int):
        return slice(group, group + 1)
    return slice(group.start, group.stop) if isinstance(group, range) else group


def _spread(dims: Any, tree: Any, name: str, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each leaf with its path and its axis. `dims` is nested like `tree`, or stops sooner."""
    is_leaf = dims is None or type(dims) is int
    if tree is None:
        return
    if is_leaf and not isinstance(tree, list | tuple | dict):
        yield from ((path, leaf, dims) for leaf in _trees.leaves(tree))
        return
    keys: Any = tree if isinstance(tree, dict) else None
    if isinstance(tree, list | tuple):
        keys = range(len(tree))
    fits = is_leaf
    if isinstance(dims, dict) and isinstance(tree, dict):
        fits = dims.keys() == tree.keys()
    elif isinstance(dims, list | tuple) and isinstance(tree, list | tuple):
        fits = len(dims) == len(tree)
    if not fits:
        what = "arguments" if name == "in_dims" else "result"
        raise BadValue(
            f"vmap: {name}{path} must be an int, None, or nested like the {what}{path}: "
            f"{_trees.described(tree)}. Got {dims!r}"
        )
    for key in keys:
        yield from _spread(dims if is_leaf else dims[key], tree[key], name, f"{path}[{key!r}]")


def _forget_locals() -> None:
    from gradsmith.frontend import lifetime

    if (current := lifetime.current.get()) is not None:
        current.forget_unshared()
