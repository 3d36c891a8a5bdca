"""The layers, activations and losses of neural networks, as functions with PyTorch's signatures."""

from gradsmith._exports import publish as _publish
from gradsmith.nn.functional._activations import *
from gradsmith.nn.functional._attention import *
from gradsmith.nn.functional._classification import *
from gradsmith.nn.functional._convolution import *
from gradsmith.nn.functional._ctc import *
from gradsmith.nn.functional._distances import *
from gradsmith.nn.functional._dropout import *
from gradsmith.nn.functional._layers import *
from gradsmith.nn.functional._normalization import *
from gradsmith.nn.functional._pooling import *
from gradsmith.nn.functional._regression import *
from gradsmith.nn.functional._resizing import *
from gradsmith.nn.functional._sampling import *

_publish(globals(), internal=["_arguments", "_reduction"])
