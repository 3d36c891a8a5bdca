"""`DataLoader`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from gradsmith import _core as gs
from gradsmith.utils.data._collate import default_collate, default_convert
from gradsmith.utils.data._fetcher import Fetcher
from gradsmith.utils.data._workers import Workers
from gradsmith.utils.data.dataset import IterableDataset
from gradsmith.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from runtime.generator import Generator

__all__ = ["DataLoader", "default_collate"]

T_co = TypeVar("T_co", covariant=True)


class DataLoader(Generic[T_co]):
    """Iterates over a data set in batches. `batch_size=None` gives single samples.

    With `num_workers`, that many processes prepare batches ahead. Batches always arrive in order,
    which `in_order=False` allows as well.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
    ) -> None:
        self._streaming = isinstance(dataset, IterableDataset)
        ordered = bool(shuffle) or sampler is not None
        for wrong, message in [
            (num_workers < 0 or timeout < 0, "num_workers and timeout cannot be negative"),
            (
                prefetch_factor is not None and prefetch_factor < 1,
                "prefetch_factor must be positive",
            ),
            (
                not num_workers
                and (prefetch_factor or persistent_workers or timeout or multiprocessing_context),
                "prefetch_factor, persistent_workers, timeout and multiprocessing_context "
                "need num_workers > 0",
            ),
            (shuffle and sampler is not None, "sampler is mutually exclusive with shuffle"),
            (
                batch_sampler is not None and (batch_size != 1 or ordered or drop_last),
                "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last",
            ),
            (batch_size is None and drop_last, "drop_last needs a batch_size"),
            (
                self._streaming and (ordered or batch_sampler is not None),
                "an IterableDataset sets its own order: it takes no shuffle or sampler",
            ),
        ]:
            if wrong:
                raise ValueError(message)
        if pin_memory:
            warnings.warn("pin_memory has no effect: there is no accelerator", stacklevel=2)
        if self._streaming:
            sampler = dataset
        elif sampler is None:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.multiprocessing_context = multiprocessing_context
        self.persistent_workers, self.pin_memory = persistent_workers, pin_memory
        self._workers: Workers | None = None

    @property
    def _indices(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Any]:
        batched = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)
        if self.num_workers:
            return self._from_workers(fetcher)
        if self._streaming:
            return fetcher.stream()
        # A generator, so that a StopIteration from the user's code is an error, not an early end.
        return (fetcher.fetch(index) for index in self._indices)

    def _from_workers(self, fetcher: Fetcher) -> Iterator[Any]:
        # Drawn on every pass, so that a resumed run draws as often as an unbroken one.
        seed = gs.randint(0, 2**62, (), generator=self.generator).item()
        workers = self._workers or Workers(
            fetcher, self.num_workers, seed, self.worker_init_fn, self.multiprocessing_context
        )
        self._workers = None
        try:
            indices = None if self._streaming else self._indices
            yield from workers.batches(indices, self.prefetch_factor or 2, self.timeout or None)
        finally:
            if self.persistent_workers and self._workers is None and workers.all_alive():
                self._workers = workers
            else:
                workers.close()
