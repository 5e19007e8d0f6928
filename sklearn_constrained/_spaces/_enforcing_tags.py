"""Constrained inference for the tagger."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data._batches import Batch
from ..constraints._diagnosis import logic_solver
from ..constraints._inequalities import LogicRule
from ..constraints._operands import columns_in
from ..constraints._span_rules import (
    BoundBoundaries,
    BoundOnce,
    BoundRequirement,
    BoundSequence,
    BoundTransitions,
    SequenceRule,
)
from ..decoding._viterbi import Events, best_sequence
from ._enforcing import Enforcer
from ._outputs import SideBySide

# The most joint tags of all tasks with rules, and of those with sequence rules.
MAX_JOINT_TAGS, MAX_STATES = 200_000, 5_000


class TagEnforcer(Enforcer):
    """A state of the search is a tag for each task that has sequence rules.

    Tasks that only word-level rules name follow: each word takes the best valid tags
    that go with its state. Tasks without rules keep their argmax.
    """

    enforceable, n_axes = (LogicRule, SequenceRule), 2

    def __init__(
        self, constraints: Any, outputs: SideBySide, time_limit: float | None
    ) -> None:
        super().__init__(constraints, outputs, time_limit)
        self.chained = [r for r in self.rules.rules if isinstance(r, BoundSequence)]
        self.boundaries = [r for r in self.chained if isinstance(r, BoundBoundaries)]
        if len(self.rules):
            self._list_states()
            self.allowed, self.events = self._allowed(), self._events()

    def _list_states(self) -> None:
        labels = self.outputs.labels
        solver = logic_solver(self.rules, labels)
        solver.check_consistent()
        sides = (a + b for s in solver.statements for a, b, _ in s.inequalities)
        named = {labels.output_of(c) for s in sides for x in s for c in columns_in(x)}
        chained = list(dict.fromkeys(rule.tags.task for rule in self.chained))
        self.tasks = chained + [t for t in labels.outputs if t in named - set(chained)]
        spans = [labels.spans[task] for task in self.tasks]
        options = [range(span.start, span.stop) for span in spans]
        sizes = list(map(len, options))
        if (
            math.prod(sizes) > MAX_JOINT_TAGS
            or math.prod(sizes[: len(chained)]) > MAX_STATES
        ):
            raise ValueError(
                f"The tasks {self.tasks} have too many combinations of tags for "
                "inference='constrained'. Wrap the rules of one in TrainOnly(...)."
            )
        # Rows of columns, in which those of one state are neighbours.
        self.joint = solver.valid_choices(np.array(list(itertools.product(*options))))
        is_new = np.diff(self.joint[:, : len(chained)], axis=0, prepend=-1).any(1)
        self.firsts = np.union1d(0, np.flatnonzero(is_new))
        self.offsets = np.array([span.start for span in spans])

    def _by_state(self, rule: BoundSequence, matrix: np.ndarray) -> np.ndarray:
        """Turn rows for tags into rows for states, and one for the sentence's edge."""
        task = self.tasks.index(rule.tags.task)
        rows = matrix[self.joint[self.firsts, task] - self.offsets[task]]
        return np.pad(rows, ((0, 1), (0, 0)))

    def _neighbours(self, rule: Any) -> tuple[np.ndarray, np.ndarray]:
        """Mark, in (after, before), where a span is not opened and where not closed."""
        opens, continues = (
            self._by_state(rule, matrix) @ np.arange(1, matrix.shape[1] + 1)
            for matrix in (rule.opens, rule.continues)
        )
        differ = continues[:, None] != opens
        return differ & (continues[:, None] > 0), differ & (opens > 0)

    def _allowed(self) -> np.ndarray:
        """Return a table for each kind of gap. Bit k means: rule k forbids an end here."""
        tables = np.ones((1, len(self.firsts) + 1, len(self.firsts) + 1), bool)
        for rule in self.chained:
            if isinstance(rule, BoundTransitions):
                unopened, unclosed = self._neighbours(rule)
                tables &= ~(unopened | (unclosed & rule.tags.marks_ends))
        for rule in self.boundaries:
            closes = self._by_state(rule, rule.closes).T
            ends = closes if rule.tags.marks_ends else self._neighbours(rule)[1]
            tables = np.concatenate([tables, tables & ~ends])
        return tables

    def _events(self) -> Events:
        event_of: dict[bytes, int] = {}
        once, requirements = [], []
        for rule in self.chained:
            if isinstance(rule, BoundOnce | BoundRequirement):
                columns = self._by_state(rule, rule.begins)[:-1].T
                events = [
                    event_of.setdefault(c.tobytes(), len(event_of)) for c in columns
                ]
                once += events if isinstance(rule, BoundOnce) else []
                requirements += events if isinstance(rule, BoundRequirement) else []
        marks = np.frombuffer(b"".join(event_of), bool).reshape(-1, len(self.firsts)).T
        return Events(
            marks.astype(np.int64),
            np.isin(np.arange(len(event_of)), once),
            np.array(requirements, np.int64).reshape(-1, 2),
        )

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        output = self.outputs.decode(scores, batch)
        logits = scores.cpu().numpy()
        tags = output.cpu().numpy().reshape(*logits.shape[:2], -1)
        for i in self._invalid(output, batch):
            n = int(batch.inputs.lengths[i])
            places = [list(self.outputs.labels.outputs).index(t) for t in self.tasks]
            tags[i][:n, places] = self._solve(logits[i, :n], batch, i) - self.offsets
        return torch.from_numpy(tags).view(output.shape).to(output.device)

    def _solve(self, logits: np.ndarray, batch: Batch, i: int) -> np.ndarray:
        joint_gains = logits[:, self.joint].sum(-1, dtype=np.float64)
        gains = np.ascontiguousarray(
            np.maximum.reduceat(joint_gains, self.firsts, axis=1)
        )
        kinds = np.zeros(len(logits) + 1, np.int64)
        for bit, rule in enumerate(self.boundaries):
            starts, ends = (
                rule.check_field(name, batch.source.context(name, batch.rows[[i]]))
                for name in (rule.rule.starts, rule.rule.ends)
            )
            gains[np.outer(~starts, self._by_state(rule, rule.begins)[:-1])] = -np.inf
            kinds[1:] += ~ends * 2**bit
        with self._solving(batch.rows[i]) as deadline:
            states = best_sequence(gains, self.allowed, kinds, self.events, deadline)
        state_of = np.searchsorted(self.firsts, np.arange(len(self.joint)), "right") - 1
        joint_gains[state_of != states[:, None]] = -np.inf
        return self.joint[joint_gains.argmax(1)]
