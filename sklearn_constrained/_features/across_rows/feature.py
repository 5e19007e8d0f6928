"""Decide the rows of one call together, under `Per`."""

from collections.abc import Container, Iterable, Sequence

import numpy as np
from torch import Tensor

from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Context
from sklearn_constrained._features.across_rows.best_table import CountedTable
from sklearn_constrained._features.across_rows.rules import BoundPer
from sklearn_constrained._tasks.label_head import LabelOutputs

# Trees give probabilities of exactly 0, which a rule must still be able to overturn.
_SMALLEST = 1e-24
# The training labels obey a rule if it would change less than this share of the counted ones.
_MOST_DISOBEYED = 0.1


def is_obeyed(rule: BoundPer, gold: Probabilities) -> bool:
    has_label = gold._select("p", rule.label).numpy()
    excess = rule.excess(has_label, rule.groups_in(gold.context)[1])
    return bool(excess.sum() < _MOST_DISOBEYED * has_label.sum())


class DecidedTable:
    """The best valid table. `p` has the probabilities under the rules on single rows."""

    def __init__(
        self,
        outputs: LabelOutputs,
        rules: Sequence[BoundPer],
        obeyed: Container[str],
        gains: Iterable[tuple[Tensor, Batch]],
        p: np.ndarray,
    ) -> None:
        chunks = list(gains)
        self.groups = groups = CountedTable(rules, Context(chunks[0][1].source.columns))
        found = [
            [outputs.forced(*chunk, groups.labels, x) for x in groups.patterns]
            for chunk in chunks
        ]
        best, scores = (
            np.concatenate([np.stack([x[i] for x in chunk], 1) for chunk in found])
            for i in (0, 1)
        )
        self.p = p.astype(float)
        self.members = None
        if outputs.is_set:
            own = self.p[:, None, groups.labels].clip(_SMALLEST, 1 - 1e-16)
            self.by_pattern = np.where(groups.patterns, own, 1 - own).prod(2)
        else:
            self.p += _SMALLEST * best.max(1)
            self.members = (
                groups.patterns[:, None] == outputs.members_of(groups.labels).T
            ).all(2)
            self.by_pattern = (self.p @ self.members.T).clip(min=_SMALLEST)
        log_p = np.where(np.isfinite(scores), np.log(self.by_pattern), -np.inf)
        offsets = groups.offsets(log_p, obeyed)
        self.log_p = log_p + offsets
        self.codes = outputs.codes(
            best[np.arange(len(p)), groups.best(scores + offsets)]
        )

    def marginals(self) -> np.ndarray:
        by_pattern = self.groups.marginals(self.log_p)
        p = self.p.copy()
        if self.members is not None:
            return p * (by_pattern / self.by_pattern @ self.members)
        p[:, self.groups.labels] = by_pattern @ self.groups.patterns
        return p
