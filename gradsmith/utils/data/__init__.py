"""Data sets, samplers, and a loader that batches and shuffles."""

from gradsmith._exports import publish as _publish
from gradsmith.utils.data._collate import *
from gradsmith.utils.data._workers import get_worker_info as get_worker_info
from gradsmith.utils.data.dataloader import *
from gradsmith.utils.data.dataset import *
from gradsmith.utils.data.sampler import *

_publish(globals())
