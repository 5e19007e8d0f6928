"""Bind the scores of sentences, whose words each choose a tag or a head."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.packing import Packing
from sklearn_constrained._core.structures.public_structure import BoundScores, as_numpy
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._utils.missing import IGNORED


class BoundSentences(BoundScores):
    """`valid` is over the packed sentences. `gold` has each position's choice, or -1."""

    def __init__(
        self, valid: Distribution, noun: str, packing: Packing, gold: np.ndarray | None
    ) -> None:
        super().__init__(valid, noun)
        self.packing = packing
        self.is_empty = not len(packing.rows)
        self.has_arcs = valid.structure.unit == "arc"
        if gold is not None:
            gold = np.where(packing.is_word, packing.packed(gold), -1)[..., None]
            options = np.arange(valid.scores.shape[2])
            self.known = np.where(gold < 0, -1, gold == options).astype(np.int8)

    def per_sample(self, method: Callable[[Distribution], Tensor]) -> Tensor:
        values = self.valid.scores.sum((1, 2)) if self.is_empty else method(self.valid)
        return self.packing.by_sentence(values)

    def marginals(self) -> Tensor:
        packed = self.valid.scores if self.is_empty else self.valid.marginals()
        p = self.packing.by_position(packed, 0)
        return pad(p, (0, p.shape[1] + 1 - p.shape[2])) if self.has_arcs else p

    def choices(self, time_limit: float | None) -> np.ndarray:
        """Return the best choice of each packed word."""
        if self.is_empty:
            return np.zeros((0, 0), np.int64)
        try:
            chosen = self.valid.argmax(time_limit)
        except OutOfTime as error:
            raise OutOfTime(self.packing.rows[error.row]) from None
        self.refuse(has_no_output(chosen), f"has no {self.noun}")
        return chosen.argmax(-1)

    def argmax(self, time_limit: float | None) -> np.ndarray:
        return self.packing.by_position(self.choices(time_limit), IGNORED)

    def top_k(self, k: int, time_limit: float | None) -> np.ndarray:
        packing = self.packing
        result = np.full((len(packing.mask), k, packing.mask.shape[1]), IGNORED)
        for i, (row, n) in enumerate(zip(packing.rows, packing.lengths, strict=True)):
            # Outputs that differ only in their padding are the same.
            one = self.valid[[i]]
            known = np.zeros(one.scores.shape, np.int8)
            known[:, :n, : n + 1 if self.has_arcs else None] = -1
            chosen = one.given(known).top_k(k, time_limit)[0]
            if has_no_output(chosen).any():
                raise ValueError(f"scores[{row}] has fewer than {k} {self.noun}s.")
            result[row][:, packing.mask[row]] = chosen[:, :n].argmax(-1)
        return result

    def refuse(self, is_faulty: np.ndarray, cause: str, name: str = "scores") -> None:
        if is_faulty.any():
            raise ValueError(
                f"{name}[{self.packing.rows[is_faulty.argmax()]}] {cause}."
            )


def checked_gold(
    y: object, mask: np.ndarray, n_options: np.ndarray | int
) -> np.ndarray:
    gold = as_numpy(y)
    if gold.shape != mask.shape or (gold.size and gold.dtype.kind not in "iu"):
        raise ValueError(
            f"y must hold integers in the shape {mask.shape}, but has {gold.dtype} in "
            f"{gold.shape}."
        )
    gold = gold.astype(np.int64)
    if len(
        odd := np.argwhere(
            mask & (gold != IGNORED) & ((gold < -1) | (gold >= n_options))
        )
    ):
        raise ValueError(
            f"y{odd[0].tolist()} is {gold[tuple(odd[0])]}, which is out of range. -1 marks an "
            f"unknown word, and {IGNORED} a position that is none."
        )
    return gold
