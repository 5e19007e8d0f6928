"""Which of a few listed outputs satisfy some logic, given each sample's conditions."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._logic.compiler.propositions import Propositions
from sklearn_constrained._logic.inequalities import Statement

_CELLS_AT_ONCE = 2**22
_MOST_KEPT_PATTERNS = 1024


class ValidRows:
    """Tests the outputs that `outputs[row, label]` lists against some statements."""

    def __init__(
        self, outputs: sparse.csr_array, statements: Sequence[Statement]
    ) -> None:
        self.outputs = outputs
        self.logic = Propositions(statements, outputs.shape[1])
        self._by_pattern: dict[bytes, np.ndarray] = {}

    def invalid(self, evidence: Evidence) -> np.ndarray | None:
        """Mark the invalid rows on a last axis, for all samples or each; None if none is."""
        if not self.logic.conditions:
            invalid = self._invalid_given(np.zeros(0, bool))
            return invalid if invalid.any() else None
        facts = np.array([evidence.facts[c] for c in self.logic.conditions])
        patterns = np.ascontiguousarray(facts.reshape(len(facts), -1).T)
        # As one string of bytes, a row sorts far faster than as many fields.
        keys = patterns.view(f"V{len(facts)}").ravel()
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        table = np.array([self._invalid_given(patterns[i]) for i in firsts])
        return table[inverse.reshape(facts.shape[1:])]

    def _invalid_given(self, pattern: np.ndarray) -> np.ndarray:
        """Mark the rows that are invalid where the conditions have these truth values."""
        key = pattern.tobytes()
        if key in self._by_pattern:
            return self._by_pattern[key]
        step = _CELLS_AT_ONCE // self.logic.n_variables + 1
        chunks = []
        for start in range(0, self.outputs.shape[0], step):
            rows = self.outputs[start : start + step].toarray()
            facts = np.tile(pattern, (len(rows), 1))
            chunks.append(self.logic.hold_in(np.hstack([rows, facts])))
        invalid = ~np.concatenate(chunks)
        if len(self._by_pattern) < _MOST_KEPT_PATTERNS:
            self._by_pattern[key] = invalid
        return invalid
