"""Tags for the words of a sentence, under rules on words, neighbours and whole spans."""

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.evidence import only_possible
from sklearn_constrained._core.structures.product import Product
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.output_table import ValidRows
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    AllowedTags,
    SpanCount,
)
from sklearn_constrained._tasks.tagger.structures.chain_kernels import (
    best_sequences,
    sum_sequences,
)
from sklearn_constrained._tasks.tagger.structures.chain_states import ChainStates
from sklearn_constrained._utils.deadline import Deadline

# Each word takes a pass over all states, so a fit sums over no more than these.
_MOST_SUMMED_STATES = 20_000
# The most (word, joint tag) pairs that are held at once.
_CELLS_AT_ONCE = 2**22


def chained_tasks(formulas: Sequence[Formula], labels: LabelIndex) -> set[Hashable]:
    """Name the tasks that have span rules."""
    spans = [x.columns for x in formulas if isinstance(x, Adjacency | AllowedTags)]
    spans += [x.role.columns for x in formulas if isinstance(x, SpanCount)]
    return {labels.output_of(columns.start) for columns in spans}


def _named_tags(formulas: Sequence[Formula]) -> set[int]:
    leaves = (leaf for x in formulas if isinstance(x, Statement) for leaf in x.leaves())
    return {leaf for leaf in leaves if isinstance(leaf, int)}


def tasks_of(formulas: Sequence[Formula], labels: LabelIndex) -> list[Hashable]:
    """List the tasks that formulas name. One on conditions alone goes with the first."""
    named = chained_tasks(formulas, labels)
    named |= set(map(labels.output_of, _named_tags(formulas)))
    return [task for task in labels.outputs if task in named] or [*labels.outputs][:1]


def distinct_tags(
    formulas: Sequence[Formula], labels: LabelIndex
) -> dict[Hashable, list[int]]:
    """List each task's tags that formulas tell apart. A last one stands for all others."""
    chained = chained_tasks(formulas, labels)
    named = _named_tags(formulas)
    options = {}
    for task in tasks_of(formulas, labels):
        tags = range(labels.spans[task].start, labels.spans[task].stop)
        others = [] if task in chained else [tag for tag in tags if tag not in named]
        options[task] = sorted(set(tags) - set(others)) + others[:1]
    return options


class Chain(Structure):
    """The tags of tasks that rules link. A state is one distinct tag for each of them."""

    unit = "word"

    def __init__(self, labels: LabelIndex, formulas: Sequence[Formula]) -> None:
        self.labels = labels
        self.formulas = formulas
        statements = [x for x in formulas if isinstance(x, Statement)]
        adjacencies = [x for x in formulas if isinstance(x, Adjacency)]
        self.counts = [x for x in formulas if isinstance(x, SpanCount)]
        self._allowed = [x for x in formulas if isinstance(x, AllowedTags)]
        options = distinct_tags(formulas, labels)
        self.tasks = list(options)
        self.columns = np.r_[tuple(labels.spans[task] for task in self.tasks)]
        self._spans = LabelIndex(
            {task: labels.outputs[task] for task in self.tasks}, exclusive=True
        ).spans
        self._unrestricted = Product(
            [(Classes(x.stop - x.start), x) for x in self._spans.values()],
            len(self.columns),
        )
        # The columns of tags that no rule tells apart. The first stands for them all.
        self._alike = [
            np.searchsorted(self.columns, others)
            for task, tags in options.items()
            if len(others := np.setdiff1d(np.r_[labels.spans[task]], tags[:-1])) > 1
        ]
        joint = np.array(list(itertools.product(*options.values())))
        self._valid = ValidRows(_indicators(joint, len(labels)), statements)
        if not self._valid.logic.conditions:
            invalid = self._valid.invalid(Evidence())
            joint = joint if invalid is None or invalid.all() else joint[~invalid]
            self._valid = ValidRows(_indicators(joint, len(labels)), statements)
        self.states = ChainStates(joint, adjacencies, self.counts)
        self._untracked: tuple[object, ...] | None = None
        self._own_columns = np.searchsorted(self.columns, self.states.tags)
        self._to_tags = _indicators(self._own_columns, len(self.columns))
        self._are_tags = (
            np.array_equal(self._own_columns.ravel(), np.arange(len(self.columns)))
            and len(self.tasks) == 1
        )

    @property
    def unrestricted(self) -> Structure:
        return self._unrestricted

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Any]]:
        """Drop the counts of spans, which each double the states, and logic with too many."""
        is_large = len(self.states.tags) > _MOST_SUMMED_STATES
        unsummable = (SpanCount, Statement) if is_large else SpanCount
        if not (dropped := [x for x in self.formulas if isinstance(x, unsummable)]):
            return self, []
        if not (kept := [x for x in self.formulas if not isinstance(x, unsummable)]):
            return self._unrestricted, dropped
        chain = Chain(self.labels, kept)
        if chain.tasks == self.tasks:
            return chain, dropped
        pairs = zip(self._unrestricted.factors, self.tasks, strict=True)
        free = [factor for factor, task in pairs if task not in chain.tasks]
        columns = np.searchsorted(self.columns, np.asarray(chain.columns))
        return Product([(chain, columns), *free], len(self.columns)), dropped

    def _possible(self, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
        scores = scores.astype(np.float64)
        for rule in self._allowed:
            tags = scores[..., self._spans[self.labels.output_of(rule.columns.start)]]
            tags[~rule.table[evidence.facts[rule.codes]]] = -np.inf
        for span in self._spans.values() if evidence.known is not None else ():
            scores[..., span] = only_possible(
                scores[..., span], evidence.of_parts(span).known
            )
        return scores

    def _state_scores(self, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
        if not self._are_tags:
            scores = functools.reduce(
                np.add, (scores[..., columns] for columns in self._own_columns.T)
            )
        if (invalid := self._valid.invalid(evidence)) is not None:
            scores = np.where(invalid[..., self.states.joint_rows], -np.inf, scores)
        return np.ascontiguousarray(scores)

    def _chunks(
        self, scores: np.ndarray, evidence: Evidence
    ) -> Iterator[tuple[slice, tuple[np.ndarray, ...]]]:
        """Yield some rows at a time, with their arguments for a kernel."""
        step = max(_CELLS_AT_ONCE // (scores.shape[1] * len(self.states.tags)), 1)
        for start in range(0, len(scores), step):
            chunk = evidence[rows := slice(start, start + step)]
            kinds = self.states.kinds(chunk, scores.shape[1])
            yield (
                rows,
                (
                    self._state_scores(scores[rows], chunk),
                    np.asarray(chunk.lengths),
                    kinds,
                ),
            )

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.counts:
            return super().add_up(scores, evidence)
        log_z = np.empty(len(scores))
        marginals = np.empty(scores.shape)
        scores = self._possible(scores, evidence)
        shares = []
        for columns in self._alike:
            total = np.logaddexp.reduce(scores[..., columns], -1, keepdims=True)
            shares.append(
                np.exp(scores[..., columns] - np.where(total > -np.inf, total, 0))
            )
            scores[..., columns[:1]] = total
        for rows, problem in self._chunks(scores, evidence):
            log_z[rows], by_state = sum_sequences(*problem, self.states.transitions)
            if not self._are_tags:
                by_state = (
                    by_state.reshape(-1, by_state.shape[2]) @ self._to_tags
                ).reshape(*by_state.shape[:2], -1)
            marginals[rows] = by_state
        for columns, share in zip(self._alike, shares, strict=True):
            marginals[..., columns] = share * marginals[..., columns[:1]]
        return log_z, marginals

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        states = np.empty(scores.shape[:2], np.int64)
        scores = self._possible(scores, evidence)
        winners = []
        for columns in self._alike:
            winners.append(columns == columns[scores[..., columns].argmax(-1), None])
            scores[..., columns[0]] = scores[..., columns].max(-1)
        for rows, problem in self._chunks(scores, evidence):
            if self._untracked is None:
                untracked = self.states.transitions, *self.states.tracking([])
                # An empty batch compiles the kernel, which must not count against the limit.
                best_sequences(*(x[:0] for x in problem), *untracked)
                self._untracked = untracked
            deadline = Deadline(time_limit and time_limit * len(problem[0]))
            states[rows] = best_sequences(*problem, *self._untracked)
            if deadline.remaining < 0:
                raise OutOfTime(rows.start)
            broken = self.states.broken(states[rows]).any(1) if self.counts else ()
            for i in np.flatnonzero(broken).tolist():
                sentence = tuple(x[[i]] for x in problem)
                try:
                    states[rows][i] = self._under_counts(
                        sentence, states[rows][[i]], time_limit
                    )
                except TimeoutError:
                    raise OutOfTime(rows.start + i) from None
        chosen = np.zeros(scores.shape, np.int8)
        (words,) = (states.ravel() >= 0).nonzero()
        tags = self._own_columns[states.ravel()[words]]
        chosen.ravel()[words[:, None] * scores.shape[2] + tags] = 1
        for columns, winner in zip(self._alike, winners, strict=True):
            chosen[..., columns] = winner * chosen[..., columns[:1]]
        chosen[states[:, 0] < 0] = -1
        return chosen

    def _under_counts(
        self, problem: tuple[np.ndarray, ...], states: np.ndarray, seconds: float | None
    ) -> np.ndarray:
        """Track a count only once the best answer breaks it (Tromble and Eisner, 2006)."""
        tracked: list[int] = []
        deadline = Deadline(seconds)
        while len(broken := np.flatnonzero(self.states.broken(states)[0])):
            # A count adds up to two events, and each doubles the work.
            deadline.check(growth=4)
            tracked.append(broken[0])
            states = best_sequences(
                *problem, self.states.transitions, *self.states.tracking(tracked)
            )
        return states[0]


def _indicators(joint: np.ndarray, n_columns: int) -> sparse.csr_array:
    starts = np.arange(0, joint.size + 1, joint.shape[1])
    return sparse.csr_array(
        (np.ones(joint.size), joint.ravel(), starts), (len(joint), n_columns)
    )
