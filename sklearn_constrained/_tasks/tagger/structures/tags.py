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
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    AllowedTags,
    SpanCount,
)
from sklearn_constrained._tasks.tagger.structures.chains import (
    Chain,
    chained_tasks,
    distinct_tags,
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
        spans = labels.spans.values()
        super().__init__([(Classes(x.stop - x.start), x) for x in spans], len(labels))
        self.labels = labels

    def _linked(self, formulas: Sequence[Formula]) -> list[list[Formula]]:
        """Group the formulas that share a task."""
        tasks = [tasks_of([formula], self.labels) for formula in formulas]
        links = DisjointSet(self.labels.outputs)
        for first, *others in tasks:
            for other in others:
                links.merge(first, other)
        groups = defaultdict(list)
        for formula, (first, *_) in zip(formulas, tasks, strict=True):
            groups[links[first]].append(formula)
        return list(groups.values())

    def _fit(self, formulas: Sequence[Formula]) -> bool:
        for group in self._linked(formulas):
            sizes = {k: len(v) for k, v in distinct_tags(group, self.labels).items()}
            n_states = math.prod(
                sizes[task] for task in chained_tasks(group, self.labels)
            )
            if math.prod(sizes.values()) > MAX_JOINT_TAGS or n_states > MAX_STATES:
                return False
        return True

    def enforceable(self, formulas: Sequence[Formula]) -> list[bool]:
        """Where the joint tags would be too many, keep the formulas that come first."""
        if self._fit(formulas):
            return [True] * len(formulas)
        kept: list[Formula] = []
        marks = []
        for formula in formulas:
            marks.append(self._fit([*kept, formula]))
            kept += [formula] * marks[-1]
        return marks

    def restrict(self, formulas: Sequence[Formula]) -> Structure:
        chains = [Chain(self.labels, group) for group in self._linked(formulas)]
        named = {task for chain in chains for task in chain.tasks}
        pairs = zip(self.factors, self.labels.outputs, strict=True)
        others = [factor for factor, task in pairs if task not in named]
        return Product([*((x, x.columns) for x in chains), *others], len(self.labels))
