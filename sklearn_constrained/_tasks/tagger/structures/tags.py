"""Tags for the words of a sentence, and how rules divide their tasks into chains."""

import math
from collections import defaultdict
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.product import Product
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    AllowedTags,
    SpanCount,
)
from sklearn_constrained._tasks.tagger.structures.chains import (
    Chain,
    chained_tasks,
    distinct_tags,
    free_tasks,
    tasks_of,
)

# The most joint tags of tasks that rules link, and of those among them with span rules.
MAX_JOINT_TAGS = 200_000
MAX_STATES = 5_000


class Tags(Product):
    """Scores (batch, word, tag), with the tags of all tasks side by side."""

    unit = "word"
    accepts = (Statement, Adjacency, AllowedTags, SpanCount)

    def __init__(self, labels: LabelIndex) -> None:
        super().__init__(free_tasks(labels), len(labels))
        self.labels = labels

    def _linked(self, formulas: Sequence[Formula]) -> list[list[Formula]]:
        """Group the formulas that share a task."""
        tasks = [tasks_of([formula], self.labels) for formula in formulas]
        links = DisjointSet(self.labels.outputs)
        for first, *others in tasks:
            for other in others:
                links.merge(first, other)
        groups = defaultdict(list)
        for formula, own in zip(formulas, tasks, strict=True):
            groups[links[own[0]]].append(formula)
        return list(groups.values())

    def _fit(self, formulas: Sequence[Formula]) -> bool:
        """Tell whether every chain of these formulas has few enough joint tags."""
        labels = self.labels
        for group in self._linked(formulas):
            options = distinct_tags(group, labels)
            n_joint = math.prod(map(len, options.values()))
            n_states = math.prod(
                len(options[task]) for task in chained_tasks(group, labels)
            )
            if n_joint > MAX_JOINT_TAGS or n_states > MAX_STATES:
                return False
        return True

    def enforceable(self, formulas: Sequence[Formula]) -> list[bool]:
        """Mark all formulas, or the earlier ones where the joint tags would be too many."""
        if self._fit(formulas):
            return [True] * len(formulas)
        kept: list[Formula] = []
        marks = []
        for formula in formulas:
            fits = self._fit([*kept, formula])
            marks.append(fits)
            if fits:
                kept.append(formula)
        return marks

    def restrict(self, formulas: Sequence[Formula]) -> Structure:
        labels = self.labels
        free = dict(zip(labels.outputs, self.factors, strict=True))
        chains = []
        for group in self._linked(formulas):
            chain = Chain(labels, group)
            chains.append((chain, chain.columns))
            for task in chain.tasks:
                del free[task]
        return Product([*chains, *free.values()], len(labels))
