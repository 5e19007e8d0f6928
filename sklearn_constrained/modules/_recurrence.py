"""A bidirectional LSTM for prediction on the CPU.

Unlike torch's, it takes its inputs already projected, so that a word that repeats is
projected once. It also skips padding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import uint64
from numpy.polynomial import Polynomial
from torch import Tensor, nn

from .._utils import inlined, kernel

_HALF, _ONE = np.float32(0.5), np.float32(1)
# Beyond this, tanh is 1 in float32.
_SATURATION = np.float32(8.5)


def _lambert_fraction(depth: int) -> list[tuple[np.float32, ...]]:
    """Return p and q of `tanh x = x p(x^2) / q(x^2)`, with the highest power first."""
    above, below = Polynomial([1]), Polynomial([2 * depth - 1])
    for odd in range(2 * depth - 3, 0, -2):
        above, below = below, odd * below + Polynomial([0, 1]) * above
    return [
        tuple((polynomial.coef[::-1] / below.coef[0]).astype(np.float32))
        for polynomial in (above, below)
    ]


_ABOVE, _BELOW = _lambert_fraction(15)


@inlined
def _polynomial(c: tuple[float, ...], x: float) -> float:
    highest = ((c[0] * x + c[1]) * x + c[2]) * x + c[3]
    return (((highest * x + c[4]) * x + c[5]) * x + c[6]) * x + c[7]


@inlined
def _tanh(x: Any) -> float:
    """Vectorise, as the C library's does not. NaN stays NaN."""
    x = _SATURATION if x > _SATURATION else x
    x = -_SATURATION if x < -_SATURATION else x
    return x * _polynomial(_ABOVE, x * x) / _polynomial(_BELOW, x * x)


@inlined
def _sigmoid(x: float) -> float:
    return _HALF * (_ONE + _tanh(_HALF * x))


@kernel
def _advance(
    recurrent: np.ndarray,
    projected: np.ndarray,
    row_of: np.ndarray,
    words: np.ndarray,
    cells: np.ndarray,
    hidden: np.ndarray,
    states: np.ndarray,
    column: int,
) -> None:
    """Let each sentence read one of `words`, and write its new state from `column` on."""
    size: Any = uint64(cells.shape[1])
    for sentence, word in enumerate(words):
        gates, inputs = recurrent[sentence], projected[row_of[word]]
        cell, new, state = cells[sentence], hidden[sentence], states[word, column:]
        for i in range(uint64(len(gates))):
            gates[i] += inputs[i]
        admit, keep = gates[:size], gates[size:]
        content, show = keep[size:], keep[size + size :]
        for i in range(size):
            cell[i] = _sigmoid(keep[i]) * cell[i] + _sigmoid(admit[i]) * _tanh(
                content[i]
            )
        for i in range(size):
            new[i] = _sigmoid(show[i]) * _tanh(cell[i])
        for i in range(size):
            state[i] = new[i]


def run_both_ways(
    lstms: Sequence[nn.LSTM],
    projected: Sequence[Tensor],
    row_of: np.ndarray,
    lengths: np.ndarray,
) -> Tensor:
    """Return the rightward and the leftward state of all words, end to end.

    For each direction, `projected[row_of[word]]` is what a word adds to the gates.
    """
    size, order = lstms[0].hidden_size, np.argsort(-lengths, kind="stable")
    ends, lengths = lengths.cumsum()[order], lengths[order]
    n_unfinished = np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()
    states = np.empty((len(row_of), 2 * size), np.float32)
    ways = zip(lstms, projected, (ends - lengths, ends - 1), (1, -1), strict=True)
    for way, (lstm, inputs, first, step) in enumerate(ways):
        weight = lstm.get_parameter("weight_hh_l0").T.contiguous()
        cells, hidden = np.zeros((2, len(lengths), size), np.float32)
        for time, count in enumerate(n_unfinished):
            _advance(
                (torch.from_numpy(hidden[:count]) @ weight).numpy(),
                inputs.numpy(),
                row_of,
                first[:count] + time * step,
                cells,
                hidden,
                states,
                way * size,
            )
    return torch.from_numpy(states)
