"""The best table under counts across rows, and its marginals.

A row chooses a pattern: which of the counted labels it has. The rules on single rows have
already given each pattern its score, or ruled it out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from sklearn_constrained._data.columns import Context
from sklearn_constrained._features.across_rows.counts import count_messages
from sklearn_constrained._features.across_rows.rules import BoundPer
from sklearn_constrained._utils.names import abridged

SECONDS = 60
# Log-odds that stand for certainty.
_CERTAIN = 1e4
_ROUNDS = 40
# Of tied rows, the earlier in its group wins by so much, whatever other groups the call has.
_TIE_BREAK = 1e-5


class CountedTable:
    """Some `Per` rules, on the rows of one table."""

    def __init__(self, rules: Sequence[BoundPer], context: Context) -> None:
        self.rules = rules
        self.names = [x.names[0] for x in rules]
        self.labels = list(dict.fromkeys(x.label for x in rules))
        n_labels = len(self.labels)
        self.patterns = np.array(list(np.ndindex((2,) * n_labels)))
        self.groups, self.numbers = zip(
            *(x.groups_in(context) for x in rules), strict=True
        )

    def best(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's pattern, by an integer program over changes from its best."""
        n_rows = len(scores)
        chosen = scores.argmax(1)
        has = self.patterns[chosen]
        is_change = np.isfinite(scores)
        is_change[np.arange(n_rows), chosen] = False
        if not any(x.low for x in self.rules):
            is_change &= has.any(1, keepdims=True)
        rows, patterns = is_change.nonzero()
        n_changes = len(rows)
        columns = np.arange(n_changes)
        # One idle variable spares the solver an empty program.
        width = n_changes + 1
        blocks = []
        rooms: list[ArrayLike] = []
        for rule, numbers in zip(self.rules, self.numbers, strict=True):
            label = self.labels.index(rule.label)
            fewest, most = rule.room(has[:, label], numbers)
            change = self.patterns[patterns, label] - has[rows, label]
            # The first line takes the rows of no group.
            entries = change, (numbers[rows] + 1, columns)
            blocks.append(sparse.csr_array(entries, (len(most) + 1, width))[1:])
            rooms.append((fewest, most))
        if len(self.labels) > 1:
            # A row takes at most one of its changes.
            entries = np.ones(n_changes), (rows, columns)
            blocks.append(sparse.csr_array(entries, (n_rows, width)))
            rooms.append((np.zeros(n_rows), np.ones(n_rows)))
        scores = scores - _TIE_BREAK * np.outer(self._places(), self.patterns.sum(1))
        # The solver's own tolerance must lie below that.
        costs = 1000 * np.append(scores[rows, chosen[rows]] - scores[rows, patterns], 0)
        matrix = sparse.vstack(blocks)
        limits = np.hstack(rooms)
        answer = self._solve(costs, matrix, limits, 1)
        if answer is None:
            raise self._without_answer(matrix, limits, [x.shape[0] for x in blocks])
        is_taken = answer[:-1]
        chosen[rows[is_taken]] = patterns[is_taken]
        return chosen

    def _places(self) -> np.ndarray:
        """Return how far each row lies toward the end of its groups."""
        places = np.zeros(len(self.numbers[0]))
        for numbers in self.numbers:
            order = np.argsort(numbers, kind="stable")
            ranks = np.arange(len(order)) - numbers[order].searchsorted(numbers[order])
            places[order] += ranks / np.bincount(numbers + 1)[numbers[order] + 1]
        return places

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
            answer = result.x
            if not result.success or abs(answer - answer.round()).max() < 1e-7:
                break
        if result.status == 1:
            raise TimeoutError(
                f"The best table under {abridged(self.names)} was not found within "
                f"{SECONDS} seconds. Predict parts that share no group apart, or drop a rule."
            )
        return answer > 0.5 if result.success else None

    def _without_answer(
        self, matrix: sparse.sparray, limits: np.ndarray, sizes: list[int]
    ) -> ValueError:
        """Let each group miss its count at a cost, and name one that must."""
        n_groups = sum(sizes[: len(self.rules)])
        height, width = matrix.shape
        slack = sparse.eye_array(height, n_groups)
        costs = np.repeat((0, 1), (width, 2 * n_groups))
        missed: Any = self._solve(
            costs,
            sparse.hstack([matrix, slack, -slack]),
            limits,
            np.where(costs, np.inf, 1),
        )
        place = missed[width:].argmax() % n_groups
        k = int(np.searchsorted(np.cumsum(sizes), place, "right"))
        return ValueError(
            f"The group {self.groups[k][place - sum(sizes[:k])]!r} of "
            f"{abridged(self.rules[k].columns)} has no valid answer "
            f"under {abridged(self.names, 20, '; ')} and the rules on single rows."
        )

    def marginals(self, log_p: np.ndarray) -> np.ndarray:
        """Return each pattern's probability, by belief propagation. One column is exact."""
        counts = self._counts()

        def beliefs(left_out: _Count | None) -> np.ndarray:
            return log_p + sum(
                np.outer(x.messages, self.patterns[:, x.label])
                for x in counts
                if x is not left_out
            )

        for _ in range(_ROUNDS):
            changes = [x.update(self.log_odds(beliefs(x), x.label)) for x in counts]
            if max(changes) < 1e-6:
                break
        return special.softmax(beliefs(None), 1)

    def log_odds(self, log_p: np.ndarray, label: int) -> np.ndarray:
        holds, fails = (
            np.logaddexp.reduce(log_p[:, self.patterns[:, label] == x], 1)
            for x in (1, 0)
        )
        return (holds - fails).clip(-_CERTAIN, _CERTAIN)

    def _counts(self) -> list["_Count"]:
        """Join the rules on one label and one column, which would otherwise form a loop."""
        counts: dict[object, _Count] = {}
        for rule, numbers in zip(self.rules, self.numbers, strict=True):
            unbounded = _Count(self.labels.index(rule.label), numbers)
            count = counts.setdefault((rule.label, *rule.columns), unbounded)
            count.low = max(count.low, rule.low)
            count.high = int(min(count.high, rule.high))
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
        """Recompute the messages from the rows' other log-odds. Return the largest change."""
        order = self.order
        new = count_messages(odds[order], self.starts, self.low, self.high)
        new = new.clip(-10 * _CERTAIN, 10 * _CERTAIN)
        change = abs(new - self.messages[order]).max(initial=0)
        self.messages[order] = new
        return change
