"""Best-first search over the outputs of any structure, for the k best that a judge accepts.

A branch is evidence that fixes some parts, and its best output bounds all of its others.
Without a judge, this is Lawler's method (1972).
"""

import heapq
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_constrained._utils.deadline import Deadline

# For this many rounds the samples share their calls. After that, each has its own time limit.
_SHARED_ROUNDS = 25
_CELLS_AT_ONCE = 2**22

# Maps some rows and the evidence for each to their best outputs.
Maximise = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Maps some rows and an output for each to whether it is invalid, and to the gradient of a
# value that it must lower to become valid.
Judge = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class OutOfTime(TimeoutError):
    """The search for one row of a batch passed its time limit."""

    def __init__(self, row: int) -> None:
        super().__init__(f"The search for row {row} passed its time limit.")
        self.row = row


def best_first(
    maximise: Maximise,
    scores: np.ndarray,
    known: np.ndarray,
    k: int,
    time_limit: float | None,
    judge: Judge | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return (batch, k, ...): the best valid outputs in order, with -1 where there are fewer.

    Parts with one number in `groups` are options of which exactly one holds.
    """
    results = np.full((len(scores), k, *scores.shape[1:]), -1, np.int8)
    n_found, n_rounds = np.zeros((2, len(scores)), int)
    heaps = [list[Any]() for _ in scores]
    arrival = itertools.count()

    def push(branches: list[tuple[int, int, np.ndarray]]) -> None:
        step = _CELLS_AT_ONCE // scores[0].size + 1
        for start in range(0, len(branches), step):
            rows, tiers, evidence = map(
                np.array, zip(*branches[start : start + step], strict=True)
            )
            try:
                outputs = maximise(rows, evidence)
            except OutOfTime as error:
                raise OutOfTime(rows[error.row]) from None
            totals = (
                np.where(outputs == 1, scores[rows], 0)
                .reshape(len(rows), -1)
                .sum(1, float)
            )
            for i in np.flatnonzero(outputs.reshape(len(rows), -1)[:, 0] >= 0):
                entry = (
                    tiers[i],
                    -totals[i],
                    next(arrival),
                    outputs[i],
                    evidence[i],
                    False,
                )
                heapq.heappush(heaps[rows[i]], entry)

    push([(row, 0, start) for row, start in enumerate(known)])
    rows = np.arange(0)
    deadline = Deadline(None)
    while len(left := np.flatnonzero(np.array(list(map(bool, heaps))) & (n_found < k))):
        if not len(rows) or rows[0] != left[0]:
            deadline = Deadline(time_limit)
        rows = left[: 1 if n_rounds[left[0]] >= _SHARED_ROUNDS else None]
        if deadline.remaining < 0 and len(rows) == 1:
            raise OutOfTime(rows[0])
        entries = [heapq.heappop(heaps[row]) for row in rows]
        branches = []
        outputs = np.array([entry[3] for entry in entries])
        verdicts = judge(rows, outputs) if judge else np.zeros((2, len(rows)))
        n_rounds[rows] += 1
        for row, entry, is_invalid, gradient in zip(
            rows, entries, *verdicts, strict=True
        ):
            tier, loss, _, output, evidence, is_put_off = entry
            if not is_invalid:
                results[row, n_found[row]] = output
                n_found[row] += 1
            if is_invalid and not is_put_off and gradient.any():
                *parts, rest = _split(
                    evidence, output, _lowering(output, gradient, groups), groups
                )
                # The rest has no valid output if the rule is convex. But `max` can hide a part,
                # so it is searched once all else has failed.
                heapq.heappush(
                    heaps[row],
                    (tier + 1, loss, next(arrival), output, rest, True),
                )
            elif n_found[row] < k:
                # Where each word has one option, any other output lacks one of these.
                *parts, _ = _split(
                    evidence, output, (output == 1) | (output.ndim == 1), None
                )
            else:
                parts = []
            branches += [(row, tier, part) for part in parts]
        push(branches)
    return results


def _lowering(
    output: np.ndarray, gradient: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Mark the parts whose flip, or the options whose choice, lowers the value."""
    if groups is None:
        return gradient * (2 * output - 1) > 0
    return gradient < np.bincount(groups.ravel(), (gradient * output).ravel())[groups]


def _split(
    known: np.ndarray,
    output: np.ndarray,
    changes: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Divide a branch by the first of some `changes` that an output makes.

    The last of the results makes none, and holds `output` itself.
    """
    changed = 1 - output if groups is None else np.where(changes, known, 0)
    groups = np.arange(known.size).reshape(known.shape) if groups is None else groups
    is_open = (known < 0) & ~np.isin(groups, groups[known == 1])
    numbers = np.append(np.unique(groups[changes & is_open]), known.size)
    numbers = numbers.reshape(-1, *[1] * known.ndim)
    unchanged = np.where(changes & is_open & (groups < numbers), output, known)
    return np.where(groups == numbers, changed, unchanged).astype(np.int8)
