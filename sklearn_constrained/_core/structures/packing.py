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
        self.mask = mask
        self.rows = counts.nonzero()[0]
        self.lengths = counts[self.rows]
        words = np.arange(self.lengths.max(initial=0))
        self.is_word = words < self.lengths[:, None]
        # Where each word was, in the flattened mask. The last one stands in for padding.
        ends = self.lengths.cumsum()[:, None]
        numbers = np.minimum(ends - self.lengths[:, None] + words, ends - 1)
        self._origins = mask.ravel().nonzero()[0][numbers]

    @cached_property
    def positions(self) -> np.ndarray:
        """Return (sentence, word): where each word was in its row."""
        return self._origins % self.mask.shape[1]

    def packed(self, values: _Values) -> _Values:
        if isinstance(values, np.ndarray):
            return values.reshape(self.mask.size, *values.shape[2:])[self._origins]
        origins = torch.from_numpy(self._origins.ravel()).to(values.device)
        words = values.flatten(0, 1).index_select(0, origins)
        return words.view(*self._origins.shape, *values.shape[2:])

    def by_position(self, packed: _Values, fill: float) -> _Values:
        """Undo `packed`."""
        shape = (*self.mask.shape, *packed.shape[2:])
        if isinstance(packed, np.ndarray):
            whole = np.full(shape, fill, packed.dtype)
        else:
            whole = packed.new_full(shape, fill)
        whole[self.mask] = packed[self.is_word]
        return whole

    def by_sentence(self, values: Tensor) -> Tensor:
        """Give each empty sentence a 0."""
        rows = torch.from_numpy(self.rows).to(values.device)
        return values.new_zeros(len(self.mask)).index_copy(0, rows, values)
