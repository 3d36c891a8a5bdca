"""Optimizers and learning-rate schedules, with PyTorch's defaults and `state_dict` layout."""

from gradsmith.optim import lr_scheduler
from gradsmith.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from gradsmith.optim._adaptive import Adadelta, Adagrad, RMSprop
from gradsmith.optim._lbfgs import LBFGS
from gradsmith.optim._sgd import SGD
from gradsmith.optim.optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
]
