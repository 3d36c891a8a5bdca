"""An embedding table that lives on the parameter servers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradsmith import _core as gs
from gradsmith.nn import Module
from runtime.graph.recording import mode
from runtime.methods.values import values_of
from runtime.operators.registry import ops
from runtime.tensor import Parameter, Tensor, wrap

_PAGE = 1024  # Rows that share a seed.


class RemoteEmbedding(Module):
    """`nn.Embedding` for a `ParameterServer` job. Only the rows in use travel.

    No trainer holds the table. Each server makes its own rows, by `initializer(start, stop)` or
    else from a normal distribution, in a way that does not depend on how the table is cut.
    `weight` has no rows. It stands in for the table, so that `zero_grad`, `requires_grad_` and casts
    of the model act on the table too.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        initializer: Callable[[int, int], Any] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = map(
            operator.index, (num_embeddings, embedding_dim)
        )
        if min(num_embeddings, embedding_dim) < 1:
            raise ValueError(f"a table cannot have shape ({num_embeddings}, {embedding_dim})")
        self.weight = Parameter(gs.zeros(0, embedding_dim, dtype=dtype))
        self._initializer = initializer
        self._seed = int(gs.randint(2**62, ()))
        self._fetch: Callable[[Any], Any] | None = None  # Set by the job.
        self._used: list[tuple[Any, Any]] = []  # Rows and their gradients, since the last step.
        self._token: Tensor | None = None  # It is `weight.grad` until someone clears that.

    @property
    def _dtype(self) -> np.dtype:
        return self.weight._payload.dtype

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"

    def _first_rows(self, start: int, stop: int, seed: int) -> np.ndarray:
        shape = stop - start, self.embedding_dim
        if self._initializer is not None:
            given = self._initializer(start, stop)
            rows = np.array(given.detach() if isinstance(given, Tensor) else given, self._dtype)
            if rows.shape != shape:
                raise ValueError(
                    f"initializer({start}, {stop}) gave shape {rows.shape}, not {shape}"
                )
            return rows
        rows = np.empty(shape, self._dtype)
        for first in range(start - start % _PAGE, stop, _PAGE):
            page = np.random.default_rng([seed, first]).standard_normal((_PAGE, shape[1]))
            low, high = max(start, first), min(stop, first + _PAGE)
            rows[low - start : high - start] = page[low - first : high - first]
        return rows

    def forward(self, input: Tensor) -> Tensor:
        if self._fetch is None:
            raise RuntimeError(
                "a RemoteEmbedding works only in a trainer of an open ParameterServer"
            )
        indices = np.asarray(values_of(input, "RemoteEmbedding"))
        if indices.dtype.kind not in "iu":
            raise TypeError(f"RemoteEmbedding: indices must be integers, got {indices.dtype}")
        wanted, positions = np.unique(indices.astype(np.int64), return_inverse=True)
        for index in (*wanted[:1], *wanted[-1:]):
            if not 0 <= index < self.num_embeddings:
                raise IndexError(
                    f"RemoteEmbedding: index {index} is out of range for {self.num_embeddings} rows"
                )
        rows = wrap(self._fetch(wanted)).requires_grad_(mode.enabled and self.weight.requires_grad)
        result = ops.embedding(rows, wrap(positions.reshape(indices.shape)))
        if rows.requires_grad:
            rows.register_post_accumulate_grad_hook(lambda leaf: self._collect(wanted, leaf))
            # A graph holds its leaves weakly, so this hook is what keeps `rows` for backward.
            result.grad_fn.register_prehook(lambda grads, keep=rows: None)
        return result

    def _collect(self, wanted: np.ndarray, leaf: Tensor) -> None:
        if self._token is None or self.weight.grad is not self._token:
            self._used = []
            self.weight.grad = gs.zeros_like(self.weight)
            self._token = self.weight.grad
        self._used.append((wanted, np.asarray(values_of(leaf.grad, "RemoteEmbedding"))))
        leaf.grad = None

    def _take_gradient(self) -> tuple[Any, Any] | None:
        """The sorted rows that were used since the last call, and the gradient of each."""
        used = self._used if self.weight.grad is self._token else []
        self._used, self._token, self.weight.grad = [], None, None
        if len(used) < 2:
            return used[0] if used else None
        rows = np.unique(np.concatenate([wanted for wanted, _ in used]))
        total = np.zeros((len(rows), self.embedding_dim), self._dtype)
        for wanted, grad in used:
            total[np.searchsorted(rows, wanted)] += grad
        return rows, total
