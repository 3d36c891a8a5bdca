"""Loss functions and distances, as layers."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, InitVar
from typing import Any

from gradsmith.nn import functional as F
from gradsmith.nn._thin import Thin, calls
from runtime.tensor import Tensor


class _Loss(Thin):
    """`size_average` and `reduce` are PyTorch's older spelling of `reduction`."""

    reduction: str
    _quiet = ("reduction", "ignore_index", "label_smoothing", "log_target")

    def __post_init__(self, *init_only: Any) -> None:
        size_average, reduce = init_only or (None, None)
        if size_average is not None or reduce is not None:
            averaged = "mean" if size_average is None or size_average else "sum"
            self.reduction = averaged if reduce is None or reduce else "none"
            warnings.warn(
                f"size_average and reduce are deprecated: write reduction={self.reduction!r}",
                stacklevel=3,
            )
        for name in ("weight", "pos_weight"):
            if name in self.__dict__:
                self.register_buffer(name, self.__dict__.pop(name))


@calls(F.l1_loss)
class L1Loss(_Loss):
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.mse_loss)
class MSELoss(_Loss):
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.smooth_l1_loss)
class SmoothL1Loss(_Loss):
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"
    beta: float = 1.0


@calls(F.huber_loss)
class HuberLoss(_Loss):
    reduction: str = "mean"
    delta: float = 1.0


@calls(F.cross_entropy)
class CrossEntropyLoss(_Loss):
    weight: Tensor | None = None
    size_average: InitVar[bool | None] = None
    ignore_index: int = -100
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"
    label_smoothing: float = 0.0


@calls(F.nll_loss)
class NLLLoss(_Loss):
    weight: Tensor | None = None
    size_average: InitVar[bool | None] = None
    ignore_index: int = -100
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.binary_cross_entropy)
class BCELoss(_Loss):
    weight: Tensor | None = None
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.binary_cross_entropy_with_logits)
class BCEWithLogitsLoss(_Loss):
    weight: Tensor | None = None
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


@calls(F.kl_div)
class KLDivLoss(_Loss):
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"
    log_target: bool = False


@calls(F.poisson_nll_loss)
class PoissonNLLLoss(_Loss):
    log_input: bool = True
    full: bool = False
    size_average: InitVar[bool | None] = None
    eps: float = 1e-8
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.gaussian_nll_loss)
class GaussianNLLLoss(_Loss):
    _: KW_ONLY
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"


@calls(F.margin_ranking_loss)
class MarginRankingLoss(_Loss):
    margin: float = 0.0
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.hinge_embedding_loss)
class HingeEmbeddingLoss(_Loss):
    margin: float = 1.0
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.cosine_embedding_loss)
class CosineEmbeddingLoss(_Loss):
    margin: float = 0.0
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.triplet_margin_loss)
class TripletMarginLoss(_Loss):
    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.soft_margin_loss)
class SoftMarginLoss(_Loss):
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.multi_margin_loss)
class MultiMarginLoss(_Loss):
    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.multilabel_soft_margin_loss)
class MultiLabelSoftMarginLoss(_Loss):
    weight: Tensor | None = None
    size_average: InitVar[bool | None] = None
    reduce: InitVar[bool | None] = None
    reduction: str = "mean"


@calls(F.ctc_loss)
class CTCLoss(_Loss):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False


@calls(F.cosine_similarity)
class CosineSimilarity(Thin):
    dim: int = 1
    eps: float = 1e-8


@calls(F.pairwise_distance)
class PairwiseDistance(Thin):
    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False
