"""Layers, losses and containers, with PyTorch's names, defaults and `state_dict` keys."""

from gradsmith._exports import publish as _publish
from gradsmith.nn import functional as functional
from gradsmith.nn import init as init
from gradsmith.nn import utils as utils
from gradsmith.nn._activations import *
from gradsmith.nn._attention import *
from gradsmith.nn._containers import *
from gradsmith.nn._convolution import *
from gradsmith.nn._embedding import *
from gradsmith.nn._linear import *
from gradsmith.nn._losses import *
from gradsmith.nn._module import *
from gradsmith.nn._normalization import *
from gradsmith.nn._pooling import *
from gradsmith.nn._recurrent import *
from gradsmith.nn._reshaping import *
from gradsmith.nn._transformer import *
from gradsmith.nn.parameter import *

_publish(
    globals(),
    also=["Parameter", "functional", "init", "utils"],
    internal=["_construction", "_thin"],
)
