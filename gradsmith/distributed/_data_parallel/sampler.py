"""Deals a data set out among the ranks."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sized

import numpy as np

from gradsmith.distributed._communication.groups import get_rank, get_world_size
from gradsmith.utils.data import Sampler


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share.

    All get the same number, so that they take the same number of steps: the order is padded with
    its own beginning, or with `drop_last` cut short. Call `set_epoch` for a new shuffle.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = (
            get_world_size() if num_replicas is None else operator.index(num_replicas)
        )
        self.rank = get_rank() if rank is None else operator.index(rank)
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank {self.rank} is not one of {self.num_replicas} replicas")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = operator.index(epoch)

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.num_replicas)
        return full + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed % 2**64, self.epoch % 2**64]).shuffle(order)
        dealt = np.resize(order, len(self) * self.num_replicas)
        return iter(dealt[self.rank :: self.num_replicas].tolist())
