"""Sentences without their masked positions, as the kernels take them."""

from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

_Values = TypeVar("_Values", np.ndarray, Tensor)


class Packing:
    """Moves the positions that `mask` keeps to the front, and leaves out empty sentences."""

    def __init__(self, mask: np.ndarray) -> None:
        counts = mask.sum(1)
        (rows,) = counts.nonzero()
        lengths = counts[rows]
        words = np.arange(lengths.max(initial=0))
        sizes = lengths[:, None]
        ends = sizes.cumsum(0)
        self.mask = mask
        self.rows = rows
        self.lengths = lengths
        self.is_word = words < sizes
        # Each word's number among all words. A sentence's last one stands in for padding.
        self.numbers = np.minimum(ends - sizes + words, ends - 1)
        # Where each word was, in the flattened mask.
        self._origins = np.flatnonzero(mask)[self.numbers]

    @cached_property
    def positions(self) -> np.ndarray:
        """Return (sentence, word): where each word was in its row."""
        return self._origins % self.mask.shape[1]

    def packed(self, values: _Values) -> _Values:
        """Turn (row, position, ...) into (sentence, word, ...)."""
        origins = self._origins
        rest = values.shape[2:]
        flat = values.reshape(self.mask.size, *rest)
        if isinstance(flat, np.ndarray):
            return flat[origins]
        index = torch.from_numpy(origins.ravel()).to(flat.device)
        return flat.index_select(0, index).view(origins.shape + rest)

    def by_position(self, packed: _Values, fill: float) -> _Values:
        """Undo `packed`, with `fill` at the masked positions."""
        shape = self.mask.shape + packed.shape[2:]
        if isinstance(packed, np.ndarray):
            whole = np.full(shape, fill, packed.dtype)
        else:
            whole = packed.new_full(shape, fill)
        whole[self.mask] = packed[self.is_word]
        return whole

    def by_sentence(self, values: Tensor) -> Tensor:
        """Spread one value a packed sentence over all rows, with 0 for an empty one."""
        rows = torch.from_numpy(self.rows).to(values.device)
        return values.new_zeros(len(self.mask)).index_copy(0, rows, values)
