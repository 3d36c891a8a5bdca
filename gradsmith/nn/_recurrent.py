"""Recurrent layers and their cells.

Each kind is one function, `scan(input, state, weights) -> (outputs, last state)`, on an input of shape
(time, batch, features).
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gradsmith import _core as gs
from gradsmith.nn import functional as F
from gradsmith.nn._construction import changed_options, fill_by_fan_in, new_parameter
from gradsmith.nn._module import Module
from gradsmith.nn.utils.rnn import PackedSequence
from runtime.operators.registry import ops
from runtime.tensor import Tensor

State = tuple[Tensor, ...]
Scanned = tuple[Tensor, State]


class _Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None

    @property
    def bias(self) -> Tensor | None:
        if self.bias_ih is None or self.bias_hh is None:
            return self.bias_hh if self.bias_ih is None else self.bias_ih
        return self.bias_ih + self.bias_hh


Scan = Callable[[Tensor, State, _Weights], Scanned]


def _elman(activation: Callable[[Tensor], Tensor], x: Tensor, state: State, w: _Weights) -> Scanned:
    hiddens = [state[0]]
    for share in F.linear(x, w.weight_ih, w.bias).unbind():
        hiddens.append(activation(share + F.linear(hiddens[-1], w.weight_hh)))
    return gs.stack(hiddens[1:]), (hiddens[-1],)


def _lstm(x: Tensor, state: State, w: _Weights) -> Scanned:
    (hidden, cell), entering, weight = state, w.weight_ih, w.weight_hh
    if w.weight_hr is not None:
        # The weight takes in the projection. The first state is projected already, so it is an input.
        first = gs.cat([hidden[None], hidden.new_zeros(len(x) - 1, *hidden.shape)])
        x, entering = gs.cat([x, first], -1), gs.cat([entering, weight], -1)
        hidden, weight = gs.zeros_like(cell), weight @ w.weight_hr
    hiddens, cells, _ = ops._lstm(x, hidden, cell, entering, weight, w.bias)
    hiddens = hiddens if w.weight_hr is None else F.linear(hiddens, w.weight_hr)
    return hiddens, (hiddens[-1], cells[-1])


def _gru(x: Tensor, state: State, w: _Weights) -> Scanned:
    hiddens, _ = ops._gru(F.linear(x, w.weight_ih, w.bias_ih), *state, w.weight_hh, w.bias_hh)
    return hiddens, (hiddens[-1],)


# For each mode: its scan, and how many gates are stacked in its weights.
_MODES: dict[str, tuple[Scan, int]] = {
    "RNN_TANH": (partial(_elman, F.tanh), 1),
    "RNN_RELU": (partial(_elman, F.relu), 1),
    "LSTM": (_lstm, 4),
    "GRU": (_gru, 3),
}


def _elman_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _first_state(hx: Any, shapes: Sequence[tuple[int, ...]], input: Tensor) -> State:
    """The state that the user gave, checked against `shapes`, or zeros."""
    if hx is None:
        return tuple(gs.zeros(shape, dtype=input.dtype) for shape in shapes)
    state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
    if len(state) != len(shapes):
        wanted = "a pair (h, c)" if len(shapes) == 2 else "one tensor"
        raise RuntimeError(f"Expected the hidden state to be {wanted}")
    for part, shape in zip(state, shapes, strict=True):
        if tuple(part.shape) != shape:
            raise RuntimeError(f"Expected hidden size {shape}, got {tuple(part.shape)}")
    return state


class _Recurrent(Module):
    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {list(_MODES)}, not {mode!r}")
        if hidden_size <= 0:
            raise ValueError(f"hidden_size must be greater than zero, not {hidden_size}")
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.bias = bias

    def reset_parameters(self) -> None:
        fill_by_fan_in(self.hidden_size, *self.parameters())

    def _weights(self, suffix: str) -> _Weights:
        return _Weights._make([getattr(self, name + suffix, None) for name in _Weights._fields])

    def _check_input(self, input: Tensor, *ranks: int) -> None:
        if input.dim() not in ranks:
            expected = " or ".join(f"{rank}D" for rank in ranks)
            raise ValueError(f"{self._get_name()} expects {expected} input, got {input.dim()}D")
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. "
                f"Expected {self.input_size}, got {input.shape[-1]}"
            )


class RNNCellBase(_Recurrent):
    """One time step: `cell(input, state)` gives the next state."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        rows = _MODES[mode][1] * hidden_size
        self.weight_ih = new_parameter((rows, input_size), device, dtype)
        self.weight_hh = new_parameter((rows, hidden_size), device, dtype)
        self.register_parameter("bias_ih", new_parameter(rows, device, dtype, bias))
        self.register_parameter("bias_hh", new_parameter(rows, device, dtype, bias))
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 1, 2)
        shapes = [(*input.shape[:-1], self.hidden_size)] * (2 if self.mode == "LSTM" else 1)
        state = _first_state(hx, shapes, input)
        if input.dim() == 1:
            batch = RNNCellBase.forward(self, input[None], tuple(s[None] for s in state))
            return tuple(s[0] for s in batch) if self.mode == "LSTM" else batch[0]
        _, state = _MODES[self.mode][0](input[None], state, self._weights(""))
        # Copies, so that the caller may write to them without spoiling what backward needs.
        state = tuple(s.clone() for s in state)
        return state if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + changed_options(self, bias=True)


class RNNCell(RNNCellBase):
    """One step of an Elman network."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(_elman_mode(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return super().extra_repr() + changed_options(self, nonlinearity="tanh")


class LSTMCell(RNNCellBase):
    """One step of a long short-term memory. Its state is a pair (h, c)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(RNNCellBase):
    """One step of a gated recurrent unit."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class RNNBase(_Recurrent):
    """Stacked layers over whole sequences: `layer(input, state)` gives `(output, last state)`.

    The input is (time, batch, features), (batch, time, features) with `batch_first`,
    (time, features), or a `PackedSequence`.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        if num_layers <= 0:
            raise ValueError(f"num_layers must be greater than zero, not {num_layers}")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be a probability, not {dropout!r}")
        if dropout and num_layers == 1:
            warnings.warn("dropout acts between layers, and num_layers is 1", stacklevel=3)
        if proj_size and mode != "LSTM":
            raise ValueError("proj_size is only supported for LSTM")
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"{proj_size=} must be at least 0 and smaller than {hidden_size=}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        rows, width = _MODES[mode][1] * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, width * len(suffixes) if layer else input_size),
                "weight_hh": (rows, width),
            }
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for suffix in suffixes:
                for name, shape in shapes.items():
                    setattr(self, name + suffix, new_parameter(shape, device, dtype))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 2 if self.bidirectional else 1]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        suffixes = (suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer))
        return [[w for w in self._weights(suffix) if w is not None] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """Lays weights out for a GPU in PyTorch. On a CPU there is nothing to do."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        run = self._run_packed if isinstance(input, PackedSequence) else self._run_padded
        output, state = run(input, hx)
        return output, state if self.mode == "LSTM" else state[0]

    def _state_shapes(self, *batch: int) -> list[tuple[int, ...]]:
        count = self.num_layers * len(self._suffixes(0))
        widths = [self.proj_size or self.hidden_size, self.hidden_size]
        return [(count, *batch, width) for width in widths[: 2 if self.mode == "LSTM" else 1]]

    def _run_padded(self, input: Tensor, hx: Any) -> tuple[Tensor, State]:
        self._check_input(input, 2, 3)
        swap = self.batch_first and input.dim() == 3
        if swap:
            input = input.transpose(0, 1)
        steps, *batch, _ = input.shape
        if not steps:
            raise RuntimeError("Expected sequence length to be larger than 0")
        state = _first_state(hx, self._state_shapes(*batch), input)
        if not batch:
            output, state = self._run(input, [1] * steps, tuple(s.unsqueeze(1) for s in state))
            return output, tuple(s.squeeze(1) for s in state)
        output, state = self._run(input.flatten(0, 1), batch * steps, state)
        output = output.reshape(steps, *batch, output.shape[-1])
        return output.transpose(0, 1) if swap else output, state

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        self._check_input(input.data, 2)
        sizes = input.batch_sizes.tolist()
        state = _first_state(hx, self._state_shapes(sizes[0]), input.data)
        if input.sorted_indices is not None:
            state = tuple(s.index_select(1, input.sorted_indices) for s in state)
        output, state = self._run(input.data, sizes, state)
        if input.unsorted_indices is not None:
            state = tuple(s.index_select(1, input.unsorted_indices) for s in state)
        return input._replace(data=output), state

    def _run(self, rows: Tensor, sizes: list[int], first: State) -> tuple[Tensor, State]:
        """`rows` holds the time steps one after another, `sizes[t]` rows for step t."""
        last: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                rows = F.dropout(rows, self.dropout, self.training)
            outputs = []
            for suffix in self._suffixes(layer):
                output, state = self._scan(rows, sizes, tuple(s[len(last)] for s in first), suffix)
                outputs.append(output)
                last.append(state)
            rows = gs.cat(outputs, 1) if self.bidirectional else outputs[0]
        return rows, tuple(gs.stack(parts) for parts in zip(*last, strict=True))

    def _scan(
        self, rows: Tensor, sizes: list[int], state: State, suffix: str
    ) -> tuple[Tensor, State]:
        """One layer in one direction."""
        scan, weights = _MODES[self.mode][0], self._weights(suffix)
        backwards = suffix.endswith("reverse")
        # Stretches of time in which the same sequences run. A padded batch is a single one.
        stretches = [(len(list(steps)), running) for running, steps in itertools.groupby(sizes)]
        lengths = [steps * running for steps, running in stretches]
        pieces = rows.split(lengths) if len(lengths) > 1 else [rows]
        outputs = []
        for piece, (steps, running) in list(zip(pieces, stretches, strict=True))[
            :: -1 if backwards else 1
        ]:
            piece = piece.reshape(steps, running, piece.shape[-1])
            # Packed sequences are sorted longest first, so those still running lead the batch.
            leading = tuple(s[:running] for s in state)
            output, new = scan(piece.flip(0) if backwards else piece, leading, weights)
            outputs.append((output.flip(0) if backwards else output).flatten(0, 1))
            state = tuple(gs.cat([n, s[running:]]) for n, s in zip(new, state, strict=True))
        return gs.cat(outputs[::-1] if backwards else outputs), state

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + changed_options(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )


class RNN(RNNBase):
    """An Elman network. After `nonlinearity` come the options of `RNNBase`, from `bias` on."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = _elman_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """A long short-term memory, with the options of `RNNBase`. Its state is a pair (h, c)."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """A gated recurrent unit, with the options of `RNNBase`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)
