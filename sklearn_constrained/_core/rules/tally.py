"""Count violations over a data set, one chunk at a time."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.bound_rules import BoundRules, broken, per_sample
from sklearn_constrained._utils.names import abridged

# Gold labels break a rule "often" above this share of the cases where it applies.
_OFTEN = 0.1
_AT_LEAST = 3


class Tally:
    """Totals for each per-sample constraint. Those of aggregates stay 0."""

    def __init__(self, rules: BoundRules) -> None:
        self.rules = rules
        self.n_samples = 0
        n_constraints = len(rules)
        self.instances = np.zeros(n_constraints, np.int64)
        self.samples = np.zeros(n_constraints, np.int64)
        self.applied = np.zeros(n_constraints, np.int64)

    def add(
        self, p: BaseProbabilities, keep: Tensor | slice = slice(None)
    ) -> np.ndarray:
        """Count the samples `keep` of hard `p`; return `count_broken` of them."""
        rules = self.rules
        counts = count_broken(rules, p)[keep].numpy(force=True)
        n_samples = len(counts)
        self.n_samples += n_samples
        by_sample = rules.by_sample
        self.instances[by_sample] += counts.sum(0, dtype=np.int64)
        self.samples[by_sample] += np.count_nonzero(counts, axis=0)
        for rule, span in rules.spans.items():
            applies = None if rule.is_aggregate else rule.applies(p)
            if applies is None:
                self.applied[span] += n_samples
            else:
                self.applied[span] += (
                    per_sample(applies)[keep].sum(0).long().numpy(force=True)
                )
        return counts


def count_broken(rules: BoundRules, p: BaseProbabilities) -> Tensor:
    """Return the broken instances in hard `p`, with a column for each of `rules.by_sample`."""
    counts = [per_sample(broken(x, p)).int() for x in rules.rules if not x.is_aggregate]
    if not counts:
        return p.tensor.new_zeros((len(p), 0), dtype=torch.int32)
    return torch.cat(counts, 1)


def check_gold(
    rules: BoundRules, gold: Callable[[], Iterable[tuple[BaseProbabilities, Tensor]]]
) -> None:
    """Warn of rules that the fully labelled samples often break."""
    is_strict = ~(rules.is_aggregate | rules.is_soft)
    if not is_strict.any() or not any(
        rules.totals(p)[is_strict].any() for p, _ in gold()
    ):
        return
    tally = Tally(rules)
    for p, is_complete in gold():
        tally.add(p, is_complete)
    broken = np.where(rules.slopes > 0, tally.instances, tally.samples)
    shares = broken / np.maximum(tally.applied, 1)
    often = np.flatnonzero(
        (shares > _OFTEN) & (broken >= _AT_LEAST) & is_strict.numpy()
    )
    if len(often):
        worst = sorted(often, key=lambda k: -broken[k])
        cases = [
            f"{rules.names[k]} ({broken[k]} of {tally.applied[k]} times)" for k in worst
        ]
        warnings.warn(
            f"The gold labels often break these rules: {abridged(cases, 5, '; ')}. The "
            "model will not follow the labels there. Check each rule's direction, and that "
            "y holds all implied labels.",
            stacklevel=2,
        )
