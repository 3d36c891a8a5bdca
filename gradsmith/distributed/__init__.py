"""Training across processes on MPI: sharded tensors, data parallelism and parameter servers.

Meshes, specs, sharding rules, layout completion and the slicing of variables need no MPI.
"""

import sys

from gradsmith.distributed import functional
from gradsmith.distributed._checkpoints import load_checkpoint, save_checkpoint
from gradsmith.distributed._communication.groups import (
    barrier,
    get_rank,
    get_world_size,
    mesh_group,
    new_group,
    record_communication,
)
from gradsmith.distributed._communication.job import init_process_group
from gradsmith.distributed._data_parallel import DistributedDataParallel, DistributedSampler
from gradsmith.distributed._in_place import ReduceOp, all_reduce, broadcast
from gradsmith.distributed._layouts import ProcessMesh, TensorSpec
from gradsmith.distributed._moves import Communication
from gradsmith.distributed._parameter_server.remote_embedding import RemoteEmbedding
from gradsmith.distributed._parameter_server.trainer import ParameterServer
from gradsmith.distributed._parameter_server.variables import (
    VarDistributed,
    VarsDistributed,
    VarStruct,
    slice_variable,
)
from gradsmith.distributed._sharding.completion import LayoutPlan, complete_layouts
from gradsmith.distributed._sharding.rules import sharding_rule
from gradsmith.distributed._sharding.tensors import from_local, reshard, shard_module, shard_tensor

__all__ = [
    "Communication",
    "DistributedDataParallel",
    "DistributedSampler",
    "LayoutPlan",
    "ParameterServer",
    "ProcessMesh",
    "ReduceOp",
    "RemoteEmbedding",
    "TensorSpec",
    "VarDistributed",
    "VarStruct",
    "VarsDistributed",
    "all_reduce",
    "barrier",
    "broadcast",
    "complete_layouts",
    "from_local",
    "functional",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "load_checkpoint",
    "mesh_group",
    "new_group",
    "record_communication",
    "reshard",
    "save_checkpoint",
    "shard_module",
    "shard_tensor",
    "sharding_rule",
    "slice_variable",
]

# Stored pickles name the modules of these folders without the folder.
for _path in (
    "_data_parallel.sampler",
    "_parameter_server.remote_embedding",
    "_parameter_server.variables",
    "_sharding.completion",
    "_sharding.rules",
    "_sharding.shards",
):
    sys.modules[f"{__name__}._{_path.partition('.')[2]}"] = sys.modules[f"{__name__}.{_path}"]
