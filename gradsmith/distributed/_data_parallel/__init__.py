"""Every rank has the whole model and its own share of the data."""

from gradsmith.distributed._data_parallel.sampler import DistributedSampler
from gradsmith.distributed._data_parallel.wrapper import DistributedDataParallel

__all__ = ["DistributedDataParallel", "DistributedSampler"]
