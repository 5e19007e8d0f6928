"""The methods of the public structures whose words each choose a tag or a head."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._utils import IGNORED
from ._distribution import Distribution, has_no_output
from ._face import as_given, as_numpy, check_k
from ._packing import Packing
from ._structure import OutOfTime


@dataclass
class BoundSentences:
    """`valid` is over the packed sentences. `given` are the scores as the user gave them."""

    valid: Distribution
    packing: Packing
    given: object
    # What an output is called, and the seconds that a search may take for one.
    noun: str
    time_limit: float | None = None

    def per_sentence(
        self, method: Callable[[Distribution], Tensor]
    ) -> Tensor | np.ndarray:
        is_empty = not len(self.packing.rows)
        values = self.valid.scores.sum((1, 2)) if is_empty else method(self.valid)
        return as_given(self.packing.by_sentence(values), self.given)

    def marginals(self) -> Tensor:
        is_empty = not len(self.packing.rows)
        return self.packing.by_position(
            self.valid.scores if is_empty else self.valid.marginals(), 0
        )

    def choices(self) -> np.ndarray:
        """Return the best choice of each packed word."""
        if not len(self.packing.rows):
            return np.zeros((0, 0), np.int64)
        try:
            chosen = self.valid.argmax(self.time_limit)
        except OutOfTime as error:
            raise OutOfTime(self.packing.rows[error.row]) from None
        self.refuse(has_no_output(chosen), f"has no {self.noun}")
        return chosen.argmax(-1)

    def argmax(self) -> Tensor | np.ndarray:
        return self._as_given(self.packing.by_position(self.choices(), IGNORED))

    def top_k(self, k: int, n_options: Callable[[int], int]) -> Tensor | np.ndarray:
        check_k(k)
        packing = self.packing
        result = np.full((len(packing.mask), k, packing.mask.shape[1]), IGNORED)
        for i, (row, n) in enumerate(zip(packing.rows, packing.lengths, strict=True)):
            # Outputs that differ only in their padding are the same.
            one = self.valid[[i]]
            known = np.zeros(one.scores.shape, np.int8)
            known[:, :n, : n_options(n)] = -1
            chosen = one.given(known).top_k(int(k), self.time_limit)[0]
            if has_no_output(chosen).any():
                raise ValueError(f"scores[{row}] has fewer than {k} {self.noun}s.")
            result[row][:, packing.mask[row]] = chosen[:, :n].argmax(-1)
        return self._as_given(result)

    def known(self, y: np.ndarray) -> np.ndarray:
        """Turn each word's gold choice, or -1, into evidence on the parts."""
        gold = np.where(self.packing.is_word, self.packing.packed(y), -1)[..., None]
        return np.where(
            gold < 0, -1, gold == np.arange(self.valid.scores.shape[2])
        ).astype(np.int8)

    def refuse(self, is_faulty: np.ndarray, cause: str, name: str = "scores") -> None:
        if is_faulty.any():
            raise ValueError(
                f"{name}[{self.packing.rows[is_faulty.argmax()]}] {cause}."
            )

    def _as_given(self, choices: np.ndarray) -> Tensor | np.ndarray:
        if not isinstance(self.given, Tensor):
            return choices
        return torch.from_numpy(choices).to(self.given.device)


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
