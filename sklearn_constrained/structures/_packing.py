"""Sentences without their masked positions, as the kernels take them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass
class Packing:
    """Moves the positions that `mask` keeps to the front, and leaves out empty sentences."""

    mask: np.ndarray

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.mask.any(1))

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.mask[self.rows].sum(1)

    @cached_property
    def positions(self) -> np.ndarray:
        """Return (sentence, word): where each word was. The last one stands in for padding."""
        order = np.argsort(~self.mask[self.rows], axis=1, kind="stable")
        words = np.minimum(
            np.arange(self.lengths.max(initial=0)), self.lengths[:, None] - 1
        )
        return np.take_along_axis(order, words, 1)

    @cached_property
    def is_word(self) -> np.ndarray:
        return np.arange(self.positions.shape[1]) < self.lengths[:, None]

    def packed(self, values: Any) -> Any:
        return values[self.rows[:, None], self.positions]

    def by_position(self, packed: Tensor, fill: float) -> Tensor:
        """Undo `packed`."""
        whole = packed.new_full((*self.mask.shape, *packed.shape[2:]), fill)
        whole[torch.from_numpy(self.mask)] = packed[torch.from_numpy(self.is_word)]
        return whole

    def by_sentence(self, values: Tensor) -> Tensor:
        """Give each empty sentence a 0."""
        rows = torch.from_numpy(self.rows).to(values.device)
        return values.new_zeros(len(self.mask)).index_copy(0, rows, values)
