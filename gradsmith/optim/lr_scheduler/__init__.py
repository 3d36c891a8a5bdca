"""Learning-rate schedules. Call a scheduler's `step` after its optimizer's."""

from gradsmith.optim.lr_scheduler._base import LRScheduler
from gradsmith.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from gradsmith.optim.lr_scheduler._cycles import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    OneCycleLR,
)
from gradsmith.optim.lr_scheduler._factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from gradsmith.optim.lr_scheduler._plateau import ReduceLROnPlateau

# Many custom schedulers derive from this older name.
_LRScheduler = LRScheduler

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
