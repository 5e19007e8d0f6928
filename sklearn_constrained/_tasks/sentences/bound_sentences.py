"""Bind the scores of sentences, whose words each choose a tag or a head."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import as_numpy
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._utils.missing import IGNORED


@dataclass
class BoundSentences:
    """A user's scores as a distribution, whose results go back to the user's positions."""

    # Over the packed sentences.
    valid: Distribution
    # What messages call an output.
    noun: str
    packing: Packing
    # (sentence, position): the right choice, or a negative number.
    gold: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """Gold as evidence on the parts of the packed sentences."""
        packing = self.packing
        gold = np.where(packing.is_word, packing.packed(self.gold), -1)[..., None]
        options = np.arange(self.valid.scores.shape[2])
        return np.where(gold < 0, -1, gold == options).astype(np.int8)

    def per_sentence(self, method: Callable[..., Tensor], *args: object) -> Tensor:
        """Return `method(valid, *args)` for each sentence, and 0 for an empty one."""
        valid = self.valid
        scores = valid.scores
        values = method(valid, *args) if len(scores) else scores.sum((1, 2))
        return self.packing.by_sentence(values)

    def marginals(self) -> Tensor:
        scores = self.valid.scores
        packed = self.valid.marginals() if len(scores) else scores
        return self.packing.by_position(packed, 0)

    def choices(self, time_limit: float | None) -> np.ndarray:
        """Return the best choice of each packed word."""
        rows = self.packing.rows
        if not len(rows):
            return np.zeros((0, 0), np.int64)
        try:
            chosen = self.valid.argmax(time_limit)
        except OutOfTime as error:
            raise OutOfTime(rows[error.row]) from None
        lacking = rows[has_no_output(chosen)]
        if len(lacking):
            raise ValueError(f"scores[{lacking[0]}] has no {self.noun}.")
        return chosen.argmax(-1)

    def argmax(self, time_limit: float | None) -> np.ndarray:
        return self.packing.by_position(self.choices(time_limit), IGNORED)

    def top_k(self, k: int, time_limit: float | None) -> np.ndarray:
        packing = self.packing
        n_sentences, width = packing.mask.shape
        result = np.full((n_sentences, k, width), IGNORED)
        for i, row in enumerate(packing.rows):
            (chosen,) = self.valid[[i]].top_k(k, time_limit)
            if has_no_output(chosen).any():
                raise ValueError(f"scores[{row}] has fewer than {k} {self.noun}s.")
            result[row][:, packing.mask[row]] = chosen[:, packing.is_word[i]].argmax(-1)
        return result


def checked_gold(
    y: object, mask: np.ndarray, n_options: np.ndarray | int
) -> np.ndarray:
    """Return `y` as integers, or raise if a choice under the mask is out of range."""
    shape = mask.shape
    if y is None:
        return np.full(shape, -1, np.int8)
    gold = as_numpy(y)
    if gold.shape != shape or (gold.size and gold.dtype.kind not in "iu"):
        raise ValueError(
            f"y must hold integers in the shape {shape}, but has {gold.dtype} in "
            f"{gold.shape}."
        )
    gold = gold.astype(np.int64)
    is_odd = mask & (gold != IGNORED) & ((gold < -1) | (gold >= n_options))
    if is_odd.any():
        row, position = np.argwhere(is_odd)[0]
        raise ValueError(
            f"y[{row}, {position}] is {gold[row, position]}, which is out of range. -1 marks "
            f"an unknown word, and {IGNORED} a position that is none."
        )
    return gold
