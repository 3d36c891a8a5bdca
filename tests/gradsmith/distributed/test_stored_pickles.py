import pickle

import pytest

from gradsmith import distributed


@pytest.mark.parametrize(
    "module, name",
    [
        ("_layouts", "TensorSpec"),
        ("_moves", "Communication"),
        ("_completion", "LayoutPlan"),
        ("_data_parallel", "DistributedDataParallel"),
        ("_sampler", "DistributedSampler"),
        ("_remote_embedding", "RemoteEmbedding"),
        ("_variables", "VarsDistributed"),
    ],
)
def test_a_class_is_found_by_the_path_that_stored_pickles_have(module, name):
    stored = f"cgradsmith.distributed.{module}\n{name}\n.".encode()
    assert pickle.loads(stored) is getattr(distributed, name)
