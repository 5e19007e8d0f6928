"""Tags for the words of a sentence, under rules on words, neighbours and whole spans.

Scores are (batch, word, tag). Counts of spans follow Tromble and Eisner, "A Fast Finite-State
Relaxation Method for Enforcing Global Constraints on Sequence Decoding" (NAACL 2006).
"""

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.evidence import only_possible
from sklearn_constrained._core.structures.product import Product
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.structure import Evidence, Parts, Structure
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
    """Return the columns of the tags that logic rules name."""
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
        span = labels.spans[task]
        tags = range(span.start, span.stop)
        others = [] if task in chained else [tag for tag in tags if tag not in named]
        options[task] = sorted(set(tags).difference(others)) + others[:1]
    return options


def free_tasks(labels: LabelIndex) -> list[tuple[Structure, Parts]]:
    """Return a factor for each task, in which each word chooses its tag alone."""
    return [(Classes(x.stop - x.start), x) for x in labels.spans.values()]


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
        columns = np.r_[tuple(labels.spans[task] for task in options)]
        n_columns = len(columns)
        self.columns = columns
        own = LabelIndex(
            {task: labels.outputs[task] for task in options}, exclusive=True
        )
        self._spans = own.spans
        self._unrestricted = Product(free_tasks(own), n_columns)
        # The columns of tags that no rule tells apart. The first stands for them all.
        self._alike = []
        for task, tags in options.items():
            others = np.setdiff1d(np.r_[labels.spans[task]], tags[:-1])
            if len(others) > 1:
                self._alike.append(np.searchsorted(columns, others))
        joint = np.array(list(itertools.product(*options.values())))
        valid = ValidRows(_indicators(joint, len(labels)), statements)
        invalid = None if valid.logic.conditions else valid.invalid(Evidence())
        if invalid is not None and not invalid.all():
            joint = joint[~invalid]
            valid = ValidRows(_indicators(joint, len(labels)), statements)
        self._valid = valid
        self.states = ChainStates(joint, adjacencies, self.counts)
        self._untracked: tuple[object, ...] | None = None
        # (state, task): the state's tags, as columns of this chain's own scores.
        own_columns = np.searchsorted(columns, self.states.tags)
        self._own_columns = own_columns
        self._to_tags = _indicators(own_columns, n_columns)
        self._are_tags = np.array_equal(own_columns, np.arange(n_columns)[:, None])

    @property
    def unrestricted(self) -> Structure:
        return self._unrestricted

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Formula]]:
        """Drop the counts of spans, which each double the states, and logic with too many."""
        is_large = len(self.states.tags) > _MOST_SUMMED_STATES
        unsummable = (SpanCount, Statement) if is_large else SpanCount
        dropped: list[Formula] = [x for x in self.formulas if isinstance(x, unsummable)]
        kept = [x for x in self.formulas if not isinstance(x, unsummable)]
        if not dropped:
            return self, dropped
        if not kept:
            return self._unrestricted, dropped
        chain = Chain(self.labels, kept)
        pairs = zip(self._unrestricted.factors, self.tasks, strict=True)
        free = [factor for factor, task in pairs if task not in chain.tasks]
        if not free:
            return chain, dropped
        columns = np.flatnonzero(np.isin(self.columns, chain.columns))
        return Product([(chain, columns), *free], len(self.columns)), dropped

    def _possible(self, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Copy the scores, with minus infinity for the tags that a word cannot have."""
        scores = scores.astype(np.float64)
        for rule in self._allowed:
            tags = scores[..., self._spans[self.labels.output_of(rule.columns.start)]]
            tags[~rule.table[evidence.facts[rule.codes]]] = -np.inf
        known = evidence.known
        if known is not None:
            for span in self._spans.values():
                scores[..., span] = only_possible(scores[..., span], known[..., span])
        return scores

    def _chunks(
        self, scores: np.ndarray, evidence: Evidence
    ) -> Iterator[tuple[slice, tuple[np.ndarray, ...]]]:
        """Yield some rows at a time, with their states' scores, lengths and kinds of gap."""
        states = self.states
        n_rows, width, _ = scores.shape
        step = max(_CELLS_AT_ONCE // (width * len(states.tags)), 1)
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            given = evidence[rows]
            by_state = scores[rows]
            if not self._are_tags:
                by_task = (scores[rows, :, tags] for tags in self._own_columns.T)
                by_state = functools.reduce(np.add, by_task)
            invalid = self._valid.invalid(given)
            if invalid is not None:
                by_state = np.where(invalid[..., states.joint_rows], -np.inf, by_state)
            kinds = states.kinds(given, len(by_state), width)
            yield (
                rows,
                (np.ascontiguousarray(by_state), np.asarray(given.lengths), kinds),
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
            own = scores[..., columns]
            total = np.logaddexp.reduce(own, 2, keepdims=True)
            share = np.exp(own - np.where(total > -np.inf, total, 0))
            shares.append((columns, share))
            scores[..., columns[:1]] = total
        for rows, problem in self._chunks(scores, evidence):
            log_z[rows], p = sum_sequences(*problem, self.states.transitions)
            if not self._are_tags:
                n_rows, width, n_states = p.shape
                p = (p.reshape(-1, n_states) @ self._to_tags).reshape(n_rows, width, -1)
            marginals[rows] = p
        for columns, share in shares:
            marginals[..., columns] = share * marginals[..., columns[:1]]
        return log_z, marginals

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        shape = scores.shape
        states = np.empty(shape[:2], np.int64)
        scores = self._possible(scores, evidence)
        winners = []
        for columns in self._alike:
            own = scores[..., columns]
            winners.append((columns, columns == columns[own.argmax(2), None]))
            scores[..., columns[0]] = own.max(2)
        for rows, problem in self._chunks(scores, evidence):
            states[rows] = self._best_states(problem, rows.start, time_limit)
        chosen = np.zeros(shape, np.int8)
        words = np.flatnonzero(states >= 0)
        tags = self._own_columns[states.take(words)]
        chosen.put(words[:, None] * shape[2] + tags, 1)
        for columns, winner in winners:
            chosen[..., columns] = winner * chosen[..., columns[:1]]
        chosen[states[:, 0] < 0] = -1
        return chosen

    def _best_states(
        self, problem: tuple[np.ndarray, ...], first_row: int, time_limit: float | None
    ) -> np.ndarray:
        """Decode one chunk without the counts, and then again each row that breaks one."""
        states = self.states
        untracked = self._untracked
        if untracked is None:
            untracked = states.tracking([])
            # An empty batch compiles the kernel, which must not count against the limit.
            best_sequences(*(x[:0] for x in problem), *untracked)
            self._untracked = untracked
        deadline = Deadline(time_limit and time_limit * len(problem[0]))
        best = best_sequences(*problem, *untracked)
        if deadline.remaining < 0:
            raise OutOfTime(first_row)
        if not self.counts:
            return best
        for i in np.flatnonzero(states.broken(best).any(1)).tolist():
            row = [i]
            sentence = [x[row] for x in problem]
            tracked = []
            deadline = Deadline(time_limit)
            # A count is tracked only once the best answer breaks it.
            while len(broken := np.flatnonzero(states.broken(best[row]))):
                try:
                    # A count adds up to two events, and each doubles the work.
                    deadline.check(growth=4)
                except TimeoutError:
                    raise OutOfTime(first_row + i) from None
                tracked.append(broken[0])
                best[row] = best_sequences(*sentence, *states.tracking(tracked))
        return best


def _indicators(joint: np.ndarray, n_columns: int) -> sparse.csr_array:
    """Mark, in (joint tag, column), the tags of which each consists."""
    n_rows, n_tasks = joint.shape
    starts = n_tasks * np.arange(n_rows + 1)
    ones = np.ones(joint.size)
    return sparse.csr_array((ones, joint.ravel(), starts), (n_rows, n_columns))
