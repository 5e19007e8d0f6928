"""Best-first search over the outputs of any structure, for the k best that a judge accepts.

A branch is evidence that fixes some parts, and its best output bounds all of its others.
Without a judge, this is Lawler's method (1972).
"""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_constrained._utils.deadline import Deadline

# For this many rounds the samples share their calls. After that, each has its own time limit.
_SHARED_ROUNDS = 25
_CELLS_AT_ONCE = 2**22
# So many branches take about as long as judging one output does.
_BRANCHES_A_ROUND = 8

# Maps some rows and the evidence for each to their best outputs.
Maximise = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Maps some rows and an output for each to whether it is invalid, and to the gradient of a
# value that it must lower to become valid.
Judge = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class OutOfTime(TimeoutError):
    """The search for one row of a batch passed its time limit, at the output `best`."""

    def __init__(self, row: int, best: np.ndarray | None = None) -> None:
        super().__init__(f"The search for row {row} passed its time limit.")
        self.row = row
        self.best = best


class _Branch(NamedTuple):
    """Some evidence with its best output. The first three fields order the search."""

    # How often it, or a branch that it came from, was put off.
    tier: int
    minus_score: float
    arrival: int
    output: np.ndarray
    known: np.ndarray
    is_put_off: bool


def best_first(
    maximise: Maximise,
    scores: np.ndarray,
    known: np.ndarray,
    k: int,
    time_limit: float | None,
    judge: Judge | None = None,
    groups: np.ndarray | None = None,
    most_rounds: float = math.inf,
) -> np.ndarray:
    """Return (batch, k, ...): the best valid outputs in order, with -1 where there are fewer.

    Parts with one number in `groups` are options of which exactly one holds. A sample is given
    up once it has cost as much as judging `most_rounds` outputs.
    """
    n_rows, *shape = scores.shape
    results = np.full((n_rows, k, *shape), -1, np.int8)
    n_found = np.zeros(n_rows, int)
    n_rounds = np.zeros(n_rows)
    heaps: list[list[_Branch]] = [[] for _ in scores]
    arrival = itertools.count()

    def push(branches: list[tuple[int, int, np.ndarray]]) -> None:
        """Maximise under each (row, tier, evidence), and queue those with an output."""
        step = _CELLS_AT_ONCE // scores[0].size + 1
        for start in range(0, len(branches), step):
            some = branches[start : start + step]
            rows, tiers, evidence = map(np.array, zip(*some, strict=True))
            try:
                outputs = maximise(rows, evidence)
            except OutOfTime as error:
                raise OutOfTime(rows[error.row]) from None
            flat = len(rows), -1
            totals = np.where(outputs == 1, scores[rows], 0).reshape(flat).sum(1, float)
            for i in np.flatnonzero(outputs.reshape(flat)[:, 0] >= 0):
                branch = _Branch(
                    tiers[i], -totals[i], next(arrival), outputs[i], evidence[i], False
                )
                heapq.heappush(heaps[rows[i]], branch)

    push([(row, 0, start) for row, start in enumerate(known)])
    timed_row = None
    while len(
        rows := np.flatnonzero(np.fromiter(map(bool, heaps), bool) & (n_found < k))
    ):
        if rows[0] != timed_row:
            timed_row = rows[0]
            deadline = Deadline(time_limit)
        if n_rounds[timed_row] >= _SHARED_ROUNDS:
            rows = rows[:1]
        if deadline.remaining < 0 and len(rows) == 1:
            raise OutOfTime(rows[0])
        best = [heapq.heappop(heaps[row]) for row in rows]
        outputs = np.array([branch.output for branch in best])
        are_invalid, gradients = (
            judge(rows, outputs) if judge else np.zeros((2, len(rows)))
        )
        n_rounds[rows] += 1
        branches: list[tuple[int, int, np.ndarray]] = []
        for row, branch, is_invalid, gradient in zip(
            rows.tolist(), best, are_invalid, gradients, strict=True
        ):
            tier, minus_score, _, output, evidence, is_put_off = branch
            if not is_invalid:
                results[row, n_found[row]] = output
                n_found[row] += 1
            if n_found[row] == k:
                heaps[row].clear()
                continue
            if is_invalid and not is_put_off and gradient.any():
                changes = lowering(output, gradient, groups)
                *parts, rest = split(evidence, output, changes, groups)
                # The rest has no valid output if the rule is convex. But `max` can hide a part,
                # so it is searched once all else has failed.
                put_off = _Branch(
                    tier + 1, minus_score, next(arrival), output, rest, True
                )
                heapq.heappush(heaps[row], put_off)
            else:
                parts = list(others(evidence, output))
            n_rounds[row] += len(parts) / _BRANCHES_A_ROUND
            if n_rounds[row] >= most_rounds:
                heaps[row].clear()
            else:
                branches += [(row, tier, part) for part in parts]
        push(branches)
    return results


def others(known: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Divide a branch into some that hold all of its outputs but one."""
    # Where each word has one option, any other output lacks one of these.
    changes = (output == 1) | (output.ndim == 1)
    return split(known, output, changes, None)[:-1]


def lowering(
    output: np.ndarray, gradient: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Mark the parts whose flip, or the options whose choice, lowers the value."""
    if groups is None:
        return gradient * (2 * output - 1) > 0
    return gradient < np.bincount(groups.ravel(), (gradient * output).ravel())[groups]


def split(
    known: np.ndarray,
    output: np.ndarray,
    changes: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Divide a branch by the first of some `changes` that an output makes.

    The last of the results makes none, and holds `output` itself.
    """
    if groups is None:
        changed = 1 - output
        groups = np.arange(known.size).reshape(known.shape)
    else:
        changed = np.where(changes, known, 0)
    can_change = changes & (known < 0) & ~np.isin(groups, groups[known == 1])
    numbers = np.append(np.unique(groups[can_change]), known.size)
    numbers = numbers.reshape(-1, *[1] * known.ndim)
    unchanged = np.where(can_change & (groups < numbers), output, known)
    return np.where(groups == numbers, changed, unchanged).astype(np.int8)
