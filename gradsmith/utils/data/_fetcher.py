"""Reading batches from a data set, in the main process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gradsmith.utils.data._collate import default_collate
from gradsmith.utils.data.dataset import Subset, TensorDataset
from gradsmith.utils.data.sampler import BatchSampler


@dataclass(frozen=True)
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def fetch(self, index: Any) -> Any:
        """The batch for a list of indices, or without batching the sample for one."""
        if not self.batched:
            return self.collate(self.dataset[index])
        source, rows = self.dataset, index
        while type(source) is Subset:
            source, rows = source.dataset, [source.indices[row] for row in rows]
        if type(source) is TensorDataset and self.collate is default_collate:
            # One gather for each tensor gives what stacking the rows would.
            return list(source[[int(row) for row in rows]])
        if hasattr(source, "__getitems__"):
            return self.collate(source.__getitems__(rows))
        return self.collate([source[row] for row in rows])

    def stream(self) -> Iterator[Any]:
        """The batches of an `IterableDataset`."""
        items = self.dataset
        if self.batch_size is not None:
            items = BatchSampler(items, self.batch_size, self.drop_last)
        return (self.collate(item) for item in items)
