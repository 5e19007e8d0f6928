"""The best table under counts across rows, and its marginals.

A row chooses a pattern: which of the counted labels it has. The rules on single rows have
already given each pattern its score, or ruled it out.
"""

import functools
import itertools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from sklearn_constrained._data.columns import Context
from sklearn_constrained._features.across_rows.counts import count_messages
from sklearn_constrained._features.across_rows.rules import BoundPer
from sklearn_constrained._utils.names import abridged

SECONDS = 60
_MOST_LABELS = 6
# Log-odds that stand for certainty.
_CERTAIN = 1e4
_ROUNDS = 40
_ROUNDS_A_TRIAL = 4
_LARGEST_OFFSET = 10.0


class CountedTable:
    """Some `Per` rules, on the rows of one table."""

    def __init__(self, rules: Sequence[BoundPer], context: Context) -> None:
        self.rules = rules
        self.labels = list(dict.fromkeys(x.label for x in rules))
        if len(self.labels) > _MOST_LABELS:
            raise ValueError(
                f"Per rules can count up to {_MOST_LABELS} labels, not {len(self.labels)}."
            )
        self.patterns = np.array(
            list(itertools.product([0, 1], repeat=len(self.labels)))
        )
        self.groups, self.numbers = zip(
            *(x.groups_in(context) for x in rules), strict=True
        )

    def best(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's pattern, by an integer program over changes from its best."""
        chosen = scores.argmax(1)
        has = self.patterns[chosen]
        is_change = np.isfinite(scores)
        is_change[np.arange(len(scores)), chosen] = False
        if not any(x.low for x in self.rules):
            is_change &= has.any(1, keepdims=True)
        rows, patterns = is_change.nonzero()
        # One idle variable spares the solver an empty program.
        columns = np.arange(len(rows))
        blocks = []
        limits = list[ArrayLike]()
        for rule, numbers in zip(self.rules, self.numbers, strict=True):
            label = self.labels.index(rule.label)
            is_used = np.bincount(numbers + 1)[1:] > 0
            change = self.patterns[patterns, label] - has[rows, label]
            blocks.append(
                sparse.csr_array(
                    (change, (numbers[rows] + 1, columns)),
                    (len(is_used) + 1, len(rows) + 1),
                )[1:]
            )
            counts = np.bincount(numbers + 1, has[:, label])[1:]
            limits.append([rule.low * is_used - counts, rule.high - counts])
        if len(self.labels) > 1:
            blocks.append(
                sparse.csr_array(
                    (np.ones(len(rows)), (rows, columns)), (len(scores), len(rows) + 1)
                )
            )
            limits.append(np.outer([0, 1], np.ones(len(scores))))
        costs = np.append(scores[rows, chosen[rows]] - scores[rows, patterns], 0)
        matrix = sparse.vstack(blocks)
        taken = self._solve(costs, matrix, np.hstack(limits), 1)
        if taken is None:
            raise self._without_answer(
                matrix, np.hstack(limits), [x.shape[0] for x in blocks]
            )
        chosen[rows[taken[:-1]]] = patterns[taken[:-1]]
        return chosen

    def _solve(
        self,
        costs: np.ndarray,
        matrix: sparse.sparray,
        limits: np.ndarray,
        most: ArrayLike,
    ) -> np.ndarray | None:
        # The linear relaxation is far faster, and for one or two columns its answer is whole.
        for is_integer in (False, True):
            options = {"time_limit": SECONDS, "mip_rel_gap": 0, "presolve": is_integer}
            result = optimize.milp(
                costs,
                constraints=(matrix, *limits),
                integrality=is_integer,
                bounds=(0, most),
                options=options,
            )
            if not result.success or abs(result.x - result.x.round()).max() < 1e-7:
                break
        if result.status == 1:
            raise TimeoutError(
                f"The best table under {abridged([x.names[0] for x in self.rules])} was "
                f"not found within {SECONDS} "
                "seconds. Predict parts that share no group apart, or drop a rule."
            )
        return result.x > 0.5 if result.success else None

    def _without_answer(
        self, matrix: sparse.sparray, limits: np.ndarray, sizes: list[int]
    ) -> ValueError:
        """Let each group miss its count at a cost, and name one that must."""
        n_groups = sum(sizes[: len(self.rules)])
        slack = sparse.eye_array(matrix.shape[0], n_groups)
        costs = np.repeat([0, 1], [matrix.shape[1], 2 * n_groups])
        missed: Any = self._solve(
            costs,
            sparse.hstack([matrix, slack, -slack]),
            limits,
            np.where(costs, np.inf, 1),
        )
        place = missed[matrix.shape[1] :].argmax() % n_groups
        k = int(np.searchsorted(np.cumsum(sizes), place, "right"))
        return ValueError(
            f"The group {self.groups[k][place - sum(sizes[:k])]!r} of "
            f"{abridged(self.rules[k].columns)} has no valid answer "
            f"under {abridged([x.names[0] for x in self.rules], 20, '; ')} and the "
            f"rules on single rows."
        )

    def offsets(self, log_p: np.ndarray, obeyed: Container[str]) -> np.ndarray:
        """Return what to add to each pattern, so that a group's other rows do not count twice.

        A classifier has already discounted each row for those. So for the rules that its
        training obeyed, the marginals are made to sum to what it expected.
        """
        shifts = np.zeros((len(log_p), len(self.labels)))
        for i, label in enumerate(self.labels):
            kept = [
                k
                for k, x in enumerate(self.rules)
                if x.label == label and x.names[0] in obeyed
            ]
            # Under an exact count an offset changes nothing.
            if kept and all(self.rules[k].low < self.rules[k].high for k in kept):
                shifts[:, i] = self._offset(self._log_odds(log_p, i), kept)
        return shifts @ self.patterns.T

    def _offset(self, odds: np.ndarray, kept: list[int]) -> np.ndarray:
        counts = self._counts(kept)
        is_bound = np.any([self.numbers[k] >= 0 for k in kept], 0)
        expected = special.expit(odds[is_bound]).sum()

        @functools.cache
        def surplus(offset: float) -> float:
            shifted = odds + offset * is_bound
            for count in counts * (_ROUNDS_A_TRIAL if len(counts) > 1 else 1):
                count.update(
                    shifted + sum(x.messages for x in counts if x is not count)
                )
            return (
                special.expit(shifted + sum(x.messages for x in counts))[is_bound].sum()
                - expected
            )

        near = 0.0
        far = -0.25 * np.sign(surplus(0) * (abs(surplus(0)) > 1e-9))
        while surplus(near) * surplus(far) > 0 and 0 < abs(far) < _LARGEST_OFFSET:
            near = far
            far = np.clip(3 * far, -_LARGEST_OFFSET, _LARGEST_OFFSET)
        is_bracketed = surplus(near) * surplus(far) < 0
        return is_bound * (
            optimize.brentq(surplus, near, far, xtol=1e-4, maxiter=8, disp=False)
            if is_bracketed
            else far
        )

    def marginals(self, log_p: np.ndarray) -> np.ndarray:
        """Return each pattern's probability, by belief propagation. One column is exact."""
        counts = self._counts(range(len(self.rules)))

        def beliefs(left_out: _Count | None) -> np.ndarray:
            return log_p + sum(
                np.outer(x.messages, self.patterns[:, x.label])
                for x in counts
                if x is not left_out
            )

        for _ in range(_ROUNDS):
            if (
                max([x.update(self._log_odds(beliefs(x), x.label)) for x in counts])
                < 1e-6
            ):
                break
        return special.softmax(beliefs(None), 1)

    def _log_odds(self, log_p: np.ndarray, label: int) -> np.ndarray:
        holds, fails = (
            np.logaddexp.reduce(log_p[:, self.patterns[:, label] == x], 1)
            for x in (1, 0)
        )
        return (holds - fails).clip(-_CERTAIN, _CERTAIN)

    def _counts(self, kept: Sequence[int]) -> list["_Count"]:
        """Join the rules on one label and one column, which would otherwise form a loop."""
        counts: dict[object, _Count] = {}
        for rule, numbers in ((self.rules[k], self.numbers[k]) for k in kept):
            count = counts.setdefault(
                (rule.label, *rule.columns),
                _Count(self.labels.index(rule.label), numbers),
            )
            count.low, count.high = (
                max(count.low, rule.low),
                int(min(count.high, rule.high)),
            )
        return list(counts.values())


class _Count:
    """A count within the groups of one column, and what it adds to each row's log-odds."""

    def __init__(self, label: int, numbers: np.ndarray) -> None:
        self.label = label
        self.low = 0
        self.high = len(numbers)
        self.messages = np.zeros(len(numbers))
        self.order = np.argsort(numbers, kind="stable")[(numbers < 0).sum() :]
        self.starts = np.append(0, np.bincount(numbers + 1)[1:].cumsum())

    def update(self, odds: np.ndarray) -> float:
        """Answer the log-odds that all else gives the rows. Return the largest change."""
        new = count_messages(odds[self.order], self.starts, self.low, self.high).clip(
            -10 * _CERTAIN, 10 * _CERTAIN
        )
        change = abs(new - self.messages[self.order]).max(initial=0)
        self.messages[self.order] = new
        return change
