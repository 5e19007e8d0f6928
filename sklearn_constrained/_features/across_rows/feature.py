"""Decide the rows of one call together, under `Per`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from torch import Tensor

from sklearn_constrained._core.feature import Reliance
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import BuiltInRule
from sklearn_constrained._core.rules.rules import is_enforceable
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Context
from sklearn_constrained._features.across_rows.best_table import CountedTable
from sklearn_constrained._features.across_rows.rivals import among_rivals, learn_rivals
from sklearn_constrained._features.across_rows.rules import BoundPer, Per
from sklearn_constrained._logic.structures.label_sets import SeveralClasses
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.tables.task import some_rows
from sklearn_constrained._tasks.wrappers.classifier_fit import (
    WrapperFeature,
    WrapperFit,
)
from sklearn_constrained._utils.arrays import dense

# Trees give probabilities of exactly 0, which a rule must still be able to overturn.
_SMALLEST = 1e-24
# The training labels obey a rule if it would change less than this share of the counted ones.
_MOST_DISOBEYED = 0.1
# So many rows must have the label, and so many lack it, before there is something to learn.
_FEWEST_ROWS = 30
_FOLDS = 5
_MOST_LABELS = 6


class AcrossRows(WrapperFeature):
    kind = Per
    finds = "rivals"

    def hidden_columns(self) -> list[Hashable]:
        return [x for rule in self.rules.of_kind(Per) for x in rule._columns]

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        given = self.rules.of_kind(Per)
        for rule in self.rules.of_kind(BuiltInRule):
            if not (is_enforceable(rule) or isinstance(rule, Per)):
                raise ValueError(
                    f"{rule._title()} cannot be promised beside {given[0]._title()}, "
                    f"under which a decision depends on other rows."
                )
        if isinstance(head.space, SeveralClasses):
            raise ValueError(
                "Per counts a class or a label, but y has several outputs."
            )
        rules = bind(given, head.scope).of_kind(BoundPer)
        n_labels = len({x.label for x in rules})
        if n_labels > _MOST_LABELS:
            raise ValueError(
                f"Per rules can count up to {_MOST_LABELS} labels, not {n_labels}."
            )
        promised = tuple(x.names[0] for x in rules)
        return replace(
            head, decide_jointly=partial(DecidedTable, rules), promised=promised
        )

    def measure(self, fit: WrapperFit) -> Found:
        """Learn from rivals, for each label that training groups mostly have at most once."""
        samples = fit.samples
        head = fit.head
        batch = samples.take(samples.rows, "cpu")
        gold = next(head.indicators(dense(samples.targets), batch))
        by_label = defaultdict(list)
        for rule in fit.rules.of_kind(BoundPer):
            if (
                rule.names[0] in head.promised
                and _is_single(rule)
                and _is_obeyed(rule, gold)
            ):
                by_label[rule.label].append(rule)
        if not by_label:
            return {}
        p = np.full((len(batch), head.n_parts), np.nan)
        for train, test in fit.folds(_FOLDS):
            p[test] = fit.fitted(train).estimates(some_rows(fit.visible, test))[0]
        rivals = []
        for label, rules in by_label.items():
            groups = [x.groups_in(batch.context)[1] for x in rules]
            has_label = gold._select("p", label).numpy() > 0
            weights = learn_rivals(_log_odds(head, p, label), groups, has_label)
            rivals.append((label, [x.columns for x in rules], weights))
        return {"rivals": rivals}

    def relies_on(self) -> list[Reliance]:
        return [(f"Per({x._columns}, ...)",) for x in self.rules.of_kind(Per)]


def _is_obeyed(rule: BoundPer, gold: Probabilities) -> bool:
    _, excess = rule.excess(gold)
    n_counted = gold._select("p", rule.label).numpy().sum()
    has_enough = min(n_counted, len(gold) - n_counted) >= _FEWEST_ROWS
    return bool(has_enough and excess.sum() < _MOST_DISOBEYED * n_counted)


def _is_single(rule: BoundPer) -> bool:
    return (rule.low, rule.high) == (0, 1)


def _log_odds(head: ClassHead, p: np.ndarray, label: int) -> np.ndarray:
    return special.logit((p @ head.members_of([label])[0]).clip(1e-12, 1 - 1e-12))


class DecidedTable:
    """The best valid table. `p` has the probabilities under the rules on single rows."""

    def __init__(
        self,
        rules: Sequence[BoundPer],
        head: ClassHead,
        chunks: list[tuple[Tensor, Batch]],
        p: np.ndarray,
    ) -> None:
        self.head = head
        self.chunks = chunks
        self.table = table = CountedTable(rules, Context(chunks[0][1].source.columns))
        labels = table.labels
        patterns = table.patterns
        # The best output of each row under each pattern, and its score.
        found = [[head.forced(*chunk, labels, x) for x in patterns] for chunk in chunks]
        best, scores = (
            np.concatenate([np.stack([x[i] for x in chunk], 1) for chunk in found])
            for i in (0, 1)
        )
        self.p = p = p.astype(float)
        self.members = None
        if head.is_set:
            own = p[:, None, labels].clip(_SMALLEST, 1 - 1e-16)
            by_pattern = np.where(patterns, own, 1 - own).prod(2)
        else:
            p += _SMALLEST * best.max(1)
            self.members = (patterns[:, None] == head.members_of(labels).T).all(2)
            by_pattern = (p @ self.members.T).clip(min=_SMALLEST)
        self.by_pattern = by_pattern
        log_p = np.where(np.isfinite(scores), np.log(by_pattern), -np.inf)
        offsets = self._learned(p) @ patterns.T
        self.log_p = log_p + offsets
        self.codes = head.codes(best[np.arange(len(p)), table.best(scores + offsets)])

    def _learned(self, p: np.ndarray) -> np.ndarray:
        """Return what its rivals add to each row's log-odds, for each counted label."""
        table = self.table
        changes = np.zeros((len(p), len(table.labels)))
        pairs = zip(table.rules, table.numbers, strict=True)
        singles = {
            (x.label, *x.columns): numbers for x, numbers in pairs if _is_single(x)
        }
        for label, columns, weights in self.head.found.get("rivals", ()):
            groups: list[Any] = [singles.get((label, *x)) for x in columns]
            # A rule may have been loosened since the fit.
            if not any(x is None for x in groups):
                odds = _log_odds(self.head, p, label)
                changes[:, table.labels.index(label)] = among_rivals(
                    odds, groups, weights
                )
        return changes

    def marginals(self) -> np.ndarray:
        table = self.table
        by_pattern = table.marginals(self.log_p)
        p = self.p.copy()
        if self.members is not None:
            return p * (by_pattern / self.by_pattern @ self.members)
        p[:, table.labels] = by_pattern @ table.patterns
        return p

    def causes(self) -> dict[str, np.ndarray]:
        """Blame the rules that the rows alone would break, or else all that bind the row."""
        head = self.head
        samples = self.chunks[0][1].source
        alone = np.concatenate([head.decide(*x) for x in self.chunks])
        p = next(head.indicators(alone, samples.take(samples.rows, "cpu")))
        by_rule = [x.excess(p) for x in self.table.rules]
        is_bound = np.array([numbers >= 0 for numbers, _ in by_rule])
        is_in_broken = np.array([excess[numbers] > 0 for numbers, excess in by_rule])
        is_to_blame = (is_in_broken | ~is_in_broken.any(0)) & is_bound
        is_changed = (alone != self.codes).reshape(len(alone), -1).any(1)
        return dict(zip(head.promised, is_to_blame & is_changed, strict=True))
