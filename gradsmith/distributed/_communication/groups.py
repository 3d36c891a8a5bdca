"""Collectives on arrays, among some of the job's ranks."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from gradsmith.distributed._communication.job import job
from gradsmith.distributed._layouts import ProcessMesh, Shape, integers
from gradsmith.distributed._moves import Communication
from runtime.scopes import ensured, scope

T = TypeVar("T")

# MPI-3 takes counts and offsets as 32-bit integers, so no call is given more bytes than this.
LONGEST_MESSAGE = 1 << 30

_recorders: dict[int, list[Communication]] = {}

# Each reduction in MPI's words, for numbers and for truth values.
REDUCTIONS = {
    "sum": ("SUM", "LOR"),
    "product": ("PROD", "LAND"),
    "max": ("MAX", "LOR"),
    "min": ("MIN", "LAND"),
}


@scope
def record_communication() -> Iterator[list[Communication]]:
    """Give a list that receives each transfer of tensor data that this rank makes in the block."""
    log: list[Communication] = []
    with ensured(_recorders.pop, id(log), None):
        _recorders[id(log)] = log
        yield log


def note(communication: Communication | None) -> None:
    if communication is not None:
        for log in _recorders.values():
            log.append(communication)


def _raw(array: np.ndarray) -> np.ndarray:
    """The bytes of a C-ordered array, which MPI can move whatever its dtype."""
    return array.reshape(-1).view(np.uint8)


def _messages(flat: np.ndarray) -> list[Any]:
    step = LONGEST_MESSAGE // flat.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def summable(dtype: np.dtype) -> np.dtype:
    """MPI has no arithmetic in half precision."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _cut(array: np.ndarray, axis: int, sizes: Sequence[int]) -> list[Any]:
    return np.split(array, np.cumsum(sizes)[:-1], axis)


def _joined(pieces: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    return np.concatenate([piece.reshape(-1) for piece in pieces], dtype=dtype)


class Group:
    """Some ranks in a fixed order. All of them must make the same calls in the same order.

    Arguments are never changed, and results are new arrays, unless a method says otherwise.
    """

    def __init__(self, ranks: Shape) -> None:
        self._job = here = job()
        if max(ranks) >= here.size:
            raise ValueError(
                f"there is no rank {max(ranks)} in a job of {here.size}. "
                f"Launch with `mpiexec -n {max(ranks) + 1}`."
            )
        if here.rank not in ranks:
            raise ValueError(f"rank {here.rank} is not one of the ranks {list(ranks)}")
        self.ranks, self.size, self.index = ranks, len(ranks), ranks.index(here.rank)
        with self._collective("the forming of a group"):
            self.comm = here.world.Create_group(here.world.Get_group().Incl(ranks))

    def __repr__(self) -> str:
        return f"<group of ranks {list(self.ranks)}>"

    def __deepcopy__(self, memo: dict[int, object]) -> Group:
        return self

    def _collective(self, what: str) -> contextlib.AbstractContextManager[None]:
        self._job.join(self.ranks)
        return self._job.waiting(what, self.ranks, is_collective=True)

    def _operation(self, name: str, dtype: np.dtype) -> Any:
        return getattr(self._job.mpi, REDUCTIONS[name][dtype.kind == "b"])

    def barrier(self) -> None:
        with self._collective("barrier"):
            self.comm.Barrier()

    def exchange(self, value: T) -> list[T]:
        """Every rank's small Python value."""
        with self._collective("an exchange of metadata"):
            return list(self.comm.allgather(value))

    def from_first(self, compute: Callable[[], T]) -> T:
        """What `compute()` gives on the first rank. If it raises there, it raises everywhere."""
        from mpi4py.util import pkl5  # It sends a value of any size.

        outcome: tuple[Any, Any] = None, None
        if self.index == 0:
            try:
                outcome = compute(), None
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                outcome = None, error
        with self._collective("a broadcast of metadata"):
            value, failure = pkl5.Intracomm(self.comm).bcast(outcome)
        if failure is not None:
            raise outcome[1] or failure
        return value

    def broadcast(self, array: np.ndarray, root: int = 0) -> np.ndarray:
        result = np.array(array, order="C")
        with self._collective("broadcast"):
            for message in _messages(_raw(result)):
                self.comm.Bcast(message, root)
        return result

    def all_reduce(self, array: np.ndarray, operation: str = "sum") -> np.ndarray:
        total = np.array(array, summable(array.dtype), order="C")
        with self._collective("all_reduce"):
            how = self._operation(operation, total.dtype)
            for message in _messages(total.reshape(-1)):
                self.comm.Allreduce(self._job.mpi.IN_PLACE, message, how)
        return total.astype(array.dtype, copy=False)

    def start_sum(self, buffer: np.ndarray) -> PendingSum:
        """Begin to sum a flat buffer in place."""
        self._job.join(self.ranks)
        in_place = self._job.mpi.IN_PLACE
        return PendingSum(
            [self.comm.Iallreduce(in_place, m) for m in _messages(buffer)], self.ranks
        )

    def all_gather(self, array: np.ndarray, axis: int, sizes: Sequence[int]) -> np.ndarray:
        """The ranks' arrays joined along `axis`, on which they have these sizes."""
        received, pieces = self._room(array, axis, sizes)
        sent = np.ascontiguousarray(array)
        with self._collective("all_gather"):
            if received.nbytes <= LONGEST_MESSAGE:
                counts = [piece.nbytes for piece in pieces]
                self.comm.Allgatherv(_raw(sent), (_raw(received), counts))
            else:
                self._swap([sent] * self.size, pieces)
        if axis == 0:
            return received.reshape(sum(sizes), *array.shape[1:])
        return np.concatenate(pieces, axis)

    def reduce_scatter(self, array: np.ndarray, axis: int, sizes: Sequence[int]) -> np.ndarray:
        """This rank's block of the sum."""
        if array.size * summable(array.dtype).itemsize > LONGEST_MESSAGE:
            return _cut(self.all_reduce(array), axis, sizes)[self.index].copy()
        pieces = _cut(array, axis, sizes)
        sent = _joined(pieces, summable(array.dtype))
        total = np.empty(pieces[self.index].shape, sent.dtype)
        with self._collective("reduce_scatter"):
            counts = [piece.size for piece in pieces]
            self.comm.Reduce_scatter(
                sent, total.reshape(-1), counts, self._operation("sum", sent.dtype)
            )
        return total.astype(array.dtype, copy=False)

    def all_to_all(
        self,
        array: np.ndarray,
        split: int,
        leaving: Sequence[int],
        join: int,
        arriving: Sequence[int],
    ) -> np.ndarray:
        """Send block i of axis `split` to rank i, and join what arrives along axis `join`."""
        blocks = _cut(array, split, leaving)
        _, pieces = self._room(blocks[self.index], join, arriving)
        with self._collective("all_to_all"):
            self._swap([np.ascontiguousarray(block) for block in blocks], pieces)
        return np.concatenate(pieces, join)

    def _swap(self, leaving: Sequence[Any], arriving: Sequence[Any]) -> None:
        """Send one C-ordered array to each rank, and fill one from each."""
        requests = [
            start(message, rank)
            for start, arrays in ((self.comm.Irecv, arriving), (self.comm.Isend, leaving))
            for rank, array in enumerate(arrays)
            for message in _messages(_raw(array))
        ]
        self._job.mpi.Request.Waitall(requests)

    @staticmethod
    def _room(like: np.ndarray, axis: int, sizes: Sequence[int]) -> tuple[Any, list[Any]]:
        """A flat buffer for one piece from each rank, and a view of each."""
        shapes = [(*like.shape[:axis], size, *like.shape[axis + 1 :]) for size in sizes]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        buffer = np.empty(ends[-1], like.dtype)
        pieces = list(map(np.reshape, np.split(buffer, ends[:-1]), shapes))
        return buffer, pieces


class PendingSum:
    def __init__(self, requests: list[Any], ranks: Shape) -> None:
        self._requests, self._ranks = requests, ranks

    def advance(self) -> None:
        """MPI moves data only while it is being called."""
        job().mpi.Request.Testall(self._requests)

    def wait(self) -> None:
        with job().waiting("all_reduce", self._ranks, is_collective=True):
            job().mpi.Request.Waitall(self._requests)


group_of = functools.cache(Group)


@functools.cache
def along(mesh: ProcessMesh, dim: int) -> Group:
    return group_of(mesh.ranks_along(dim, job().rank))


@functools.cache
def across(mesh: ProcessMesh) -> Group:
    return group_of(tuple(mesh.ranks.ravel().tolist()))


def chosen(group: Group | None) -> Group:
    """A caller's `group` argument, where None is the whole job."""
    if group is not None and not isinstance(group, Group):
        raise TypeError(f"group must come from new_group or mesh_group, got {group!r}")
    return group or group_of(tuple(range(job().size)))


def new_group(ranks: Sequence[int]) -> Group:
    """These ranks as a `group` for collectives. All of them call this, and no other does."""
    return across(ProcessMesh(integers("ranks", ranks)))


def mesh_group(mesh: ProcessMesh, dim: int) -> Group:
    """This rank and its neighbours along one dimension of a mesh."""
    return along(mesh, dim)


def get_rank(group: Group | None = None) -> int:
    """This process's number in the job, or its position in `group`."""
    return job().rank if group is None else chosen(group).index


def get_world_size(group: Group | None = None) -> int:
    """How many ranks the job has, or `group`."""
    return job().size if group is None else chosen(group).size


def barrier(group: Group | None = None) -> None:
    """Wait until every rank has come here."""
    chosen(group).barrier()
