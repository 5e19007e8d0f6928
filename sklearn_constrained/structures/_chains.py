"""Tags for the words of a sentence, under rules on words, neighbours and whole spans."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._utils import Deadline
from ..constraints import Adjacency, LabelIndex, SpanCount, Statement
from ._chain_states import ChainStates
from ._classes import Classes
from ._kernels._chain import best_sequences, sum_sequences
from ._kernels._evidence import only_possible
from ._product import Product
from ._structure import Evidence, OutOfTime, Structure
from ._table import ValidRows

# The most joint tags of all tasks with rules, and of those with span rules.
MAX_JOINT_TAGS, MAX_STATES = 200_000, 5_000
# The most (word, joint tag) pairs that are held at once.
_CELLS_AT_ONCE = 2**22


class Tags(Product):
    """Scores (batch, word, tag), with the tags of all tasks side by side."""

    unit = "word"
    accepts = (Statement, Adjacency, SpanCount)

    def __init__(self, labels: LabelIndex) -> None:
        spans = labels.spans.values()
        super().__init__([(Classes(x.stop - x.start), x) for x in spans], len(labels))
        self.labels = labels

    def restrict(self, formulas: Sequence[Any]) -> Structure:
        chain = Chain(self.labels, formulas)
        if not chain.tasks:
            return self
        others = [
            x
            for x, task in zip(self.factors, self.labels.outputs, strict=True)
            if task not in chain.tasks
        ]
        return Product([(chain, chain.columns), *others], len(self.labels))


class Chain(Structure):
    """The tags of the tasks that rules name. A state is one tag for each of them."""

    unit = "word"

    def __init__(self, labels: LabelIndex, formulas: Sequence[Any]) -> None:
        self.labels, self.formulas = labels, formulas
        statements = [x for x in formulas if isinstance(x, Statement)]
        adjacencies = [x for x in formulas if isinstance(x, Adjacency)]
        self.counts = [x for x in formulas if isinstance(x, SpanCount)]
        spanned = [x.columns for x in adjacencies] + [
            x.role.columns for x in self.counts
        ]
        chained = {labels.output_of(columns.start) for columns in spanned}
        leaves = {
            leaf for x in statements for leaf in x.leaves() if isinstance(leaf, int)
        }
        named = chained | set(map(labels.output_of, leaves))
        self.tasks = [task for task in labels.outputs if task in named]
        if not self.tasks:
            return
        sizes = {task: len(labels.outputs[task]) for task in self.tasks}
        if (
            math.prod(sizes.values()) > MAX_JOINT_TAGS
            or math.prod(map(sizes.__getitem__, chained)) > MAX_STATES
        ):
            raise ValueError(
                f"The tasks {self.tasks} have too many combinations of tags to enforce "
                "their rules. Wrap the rules of one in TrainOnly(...)."
            )
        options = [
            range(labels.spans[t].start, labels.spans[t].stop) for t in self.tasks
        ]
        self.columns = np.concatenate(options)
        self._unrestricted = Tags(
            LabelIndex({t: labels.outputs[t] for t in self.tasks}, exclusive=True)
        )
        joint = np.array(list(itertools.product(*options)))
        self._valid = ValidRows(_indicators(joint, len(labels)), statements)
        if not self._valid.logic.conditions:
            invalid = self._valid.invalid(Evidence())
            joint = joint if invalid is None or invalid.all() else joint[~invalid]
            self._valid = ValidRows(_indicators(joint, len(labels)), statements)
        self.states = ChainStates(joint, adjacencies, self.counts)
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
        """Drop the counts of spans, each of which would double the states."""
        if not self.counts:
            return self, []
        local = Chain(
            self.labels, [x for x in self.formulas if not isinstance(x, SpanCount)]
        )
        free = [
            (Classes(len(self.labels.outputs[t])), self._span_of(t))
            for t in self.tasks
            if t not in local.tasks
        ]
        if not free:
            return local, self.counts
        own: list[Any] = (
            [(local, np.searchsorted(self.columns, local.columns))]
            if local.tasks
            else []
        )
        return Product(own + free, len(self.columns)), self.counts

    def _span_of(self, task: Any) -> slice:
        return self._unrestricted.labels.spans[task]

    def _state_scores(self, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
        scores = scores.astype(np.float64)
        if evidence.known is not None:
            for span in map(self._span_of, self.tasks):
                scores[..., span] = only_possible(
                    scores[..., span], evidence.known[..., span]
                )
        if not self._are_tags:
            scores = functools.reduce(
                np.add, (scores[..., columns] for columns in self._own_columns.T)
            )
        if (invalid := self._valid.invalid(evidence)) is not None:
            scores = np.where(invalid[..., self.states.joint_rows], -np.inf, scores)
        return np.ascontiguousarray(scores)

    def _chunks(self, scores: np.ndarray, evidence: Evidence) -> Any:
        """Yield some rows at a time, with their arguments for a kernel."""
        step = max(_CELLS_AT_ONCE // (scores.shape[1] * len(self.states.tags)), 1)
        for start in range(0, len(scores), step):
            own = evidence[rows := slice(start, start + step)]
            kinds = self.states.kinds(own, scores.shape[1])
            yield rows, (self._state_scores(scores[rows], own), own.lengths, kinds)

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.counts:
            return super().add_up(scores, evidence)
        log_z, marginals = np.empty(len(scores)), np.empty(scores.shape)
        for rows, problem in self._chunks(scores, evidence):
            log_z[rows], own = sum_sequences(*problem, self.states.transitions)
            if not self._are_tags:
                own = (own.reshape(-1, own.shape[2]) @ self._to_tags).reshape(
                    *own.shape[:2], -1
                )
            marginals[rows] = own
        return log_z, marginals

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        states = np.empty(scores.shape[:2], np.int64)
        for rows, problem in self._chunks(scores, evidence):
            untracked = self.states.transitions, *self.states.tracking([])
            # An empty batch compiles the kernel, which must not count against the limit.
            best_sequences(*(x[:0] for x in problem), *untracked)
            deadline = Deadline(time_limit and time_limit * len(problem[0]))
            states[rows] = best_sequences(*problem, *untracked)
            if deadline.remaining < 0:
                raise OutOfTime(rows.start)
            for i in np.flatnonzero(self.states.broken(states[rows]).any(1)).tolist():
                own = tuple(x[[i]] for x in problem)
                try:
                    states[rows][i] = self._under_counts(
                        own, states[rows][[i]], time_limit
                    )
                except TimeoutError:
                    raise OutOfTime(rows.start + i) from None
        chosen = np.zeros(scores.shape, np.int8)
        np.put_along_axis(chosen, self._own_columns[states], 1, -1)
        chosen[states < 0] = 0
        chosen[states[:, 0] < 0] = -1
        return chosen

    def _under_counts(
        self, problem: Any, states: np.ndarray, seconds: float | None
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
