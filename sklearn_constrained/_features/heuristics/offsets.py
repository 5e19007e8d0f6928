"""Shift the scores until the predictions have the stated or the estimated class shares."""

from typing import cast

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor, nn

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._features.heuristics.class_shares import BoundShares
from sklearn_constrained._features.heuristics.votes import Votes
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._utils.arrays import as_array
from sklearn_constrained._utils.names import abridged

# The most rows times classes that are read.
_MOST_CELLS = 2**18
# The part of the tolerance that is kept for new rows, whose shares differ by chance.
_RESERVE = 0.02
# Soft predictions harden step by step, since hard ones give no sign of which way to go.
_TEMPERATURES = np.geomspace(1, 0.005, 120)
# How far the shares of a model that has learned from votes are typically off.
_BIAS_OF_VOTES = 0.1
# Below this p-value, the labelled rows are taken to be no random sample.
_SIGNIFICANCE = 0.02


class ShareMatcher:
    """`shrinkage` is how much of the way the predictions go toward the shares."""

    def __init__(
        self,
        rule: BoundShares,
        outputs: LabelOutputs,
        data: TrainingData,
        shrinkage: float = 1.0,
    ) -> None:
        self.rule = rule
        self.outputs = outputs
        self.shrinkage = shrinkage
        if (members := outputs.class_members) is None:
            raise ValueError(
                "ClassShares needs one class for each sample. For labels or several outputs, "
                "MaxRate bounds how often each is predicted."
            )
        # A share may also be that of a node, which holds several classes of a taxonomy.
        self.groups = members[:, rule.columns]
        if len(odd := np.flatnonzero(self.groups.sum(1) != 1)):
            names = [
                repr(outputs.labels.keys[members[i].nonzero()[0][-1]]) for i in odd
            ]
            raise ValueError(
                f"ClassShares must give each class exactly one share, unlike {abridged(names)}."
            )
        pools = [data.labelled, *(x for x in data.unlabelled if x.targets is None)]
        pools += [data.held_out] if data.held_out else []
        share = _MOST_CELLS / len(members) / sum(len(x.rows) for x in pools)
        self.pools = [_random_part(x, share) for x in pools]

    @classmethod
    def of(cls, outputs: Outputs, data: TrainingData) -> "ShareMatcher | None":
        rules = [x for x in outputs.rules.rules if isinstance(x, BoundShares)]
        if len(rules) > 1:
            raise ValueError("State ClassShares only once.")
        is_wanted = rules and isinstance(outputs, LabelOutputs)
        return cls(rules[0], outputs, data) if is_wanted else None  # type: ignore[arg-type]

    @classmethod
    def from_labels(
        cls, outputs: Outputs, data: TrainingData, votes: Votes
    ) -> "ShareMatcher | None":
        """Votes favour the classes that heuristics find. A random sample of labels does not."""
        labelled = data.labelled
        n_classes = len(outputs.labels)
        gold = labelled.targets[labelled.rows]
        if not (
            isinstance(outputs, LabelOutputs)
            and data.unlabelled
            and _has_plain_classes(outputs, labelled)
            and gold.min() >= 0
        ):
            return None
        few = votes.winners(labelled) + 1
        rest = np.concatenate([votes.winners(x) for x in data.unlabelled]) + 1
        counts = np.array([np.bincount(x, None, n_classes + 1) for x in (few, rest)])
        test = stats.chi2_contingency(counts[:, counts.any(0)], correction=False)
        if test.pvalue < _SIGNIFICANCE or any(
            two_sample_statistic(labelled, x) < 1 for x in data.unlabelled
        ):
            return None
        shares = _stratified_shares(gold, few, counts.sum(0), n_classes)
        variance = (shares * (1 - shares)).max() / len(gold)
        shrinkage = data.unlabelled_share / (1 + variance / _BIAS_OF_VOTES**2)
        return cls(
            BoundShares([], list(range(n_classes)), shares, 0), outputs, data, shrinkage
        )

    @property
    def frequencies(self) -> np.ndarray:
        """The share of each class, if those of a node are equally common."""
        return self.groups @ (self.rule.shares / self.groups.sum(0))

    @torch.no_grad()
    def shift(self, module: nn.Module, device: torch.device) -> None:
        outputs = self.outputs
        adjustments = self.outputs.adjustments
        batches = [
            x for pool in self.pools for x in pool.batches(len(outputs.labels), device)
        ]
        gains = np.concatenate([self._gains(x.scored_by(module), x) for x in batches])
        weights = np.concatenate(
            [
                np.ones(len(x)) if x.weights is None else as_array(x.weights)
                for x in batches
            ]
        )
        best = np.column_stack([gains[:, group].max(1) for group in self.groups.T])
        has_class = best.max(1) > -np.inf
        offsets = _offsets(
            best[has_class], weights[has_class], self.rule, self.shrinkage
        )
        # Under a threshold, gains are logits and no longer scores.
        scale = np.mean(adjustments.temperature) if np.any(outputs.cutoffs) else 1
        cast(np.ndarray, adjustments.offsets)[self.rule.columns] += scale * offsets

    def _gains(self, scores: Tensor, batch: Batch) -> np.ndarray:
        gains = self.outputs.gains(self.outputs.adjusted(scores)).cpu().double()
        choice = self.outputs.deciding(gains, batch)
        is_valid = choice.rescored(torch.zeros_like(choice.scores)).marginals() > 0
        return choice.scores.where(is_valid, -torch.inf).numpy()


def _has_plain_classes(outputs: LabelOutputs, labelled: Samples) -> bool:
    """Rule out a taxonomy, and any setting that asks for other shares than the true ones."""
    members = outputs.class_members
    is_flat = members is not None and np.array_equal(members, np.eye(len(members)))
    is_weighted = labelled.weights is not None and np.ptp(labelled.weights) > 0
    return is_flat and not (
        is_weighted
        or outputs.loss.class_weights is not None
        or np.ndim(outputs.loss.cost)
        or np.any(outputs.cutoffs)
        or outputs.rules.has_rates
    )


def _stratified_shares(
    gold: np.ndarray, strata: np.ndarray, sizes: np.ndarray, n_classes: int
) -> np.ndarray:
    """Average the classes of each stratum, by how many of all rows lie in it."""
    overall = (np.bincount(gold, None, n_classes) + 0.5) / (len(gold) + n_classes / 2)
    # One imagined row speaks for a stratum without labels.
    counts = np.tile(overall, (len(sizes), 1))
    np.add.at(counts, (strata, gold), 1)
    return (sizes / sizes.sum()) @ (counts / counts.sum(1, keepdims=True))


def _random_part(samples: Samples, share: float) -> Samples:
    if share >= 1:
        return samples
    rows = np.random.default_rng(0).permutation(samples.rows)
    return samples.only(np.sort(rows[: max(round(share * len(rows)), 1)]))


def _offsets(
    gains: np.ndarray, weights: np.ndarray, rule: BoundShares, shrinkage: float
) -> np.ndarray:
    """Sinkhorn's iteration: add to each class the log of what its share lacks."""
    weights = weights / weights.sum()
    offsets = np.zeros(gains.shape[1])
    excess = np.bincount(gains.argmax(1), weights, len(offsets)) - rule.shares
    if (room := max(rule.tolerance - _RESERVE, 0)) >= abs(excess).max():
        return offsets
    wanted = rule.shares + excess * max(room / abs(excess).max(), 1 - shrinkage)
    behind = gains.max(1, keepdims=True) - gains
    spread = behind[np.isfinite(behind)].mean() or 1.0
    for temperature in spread * _TEMPERATURES:
        shares = weights @ special.softmax((gains + offsets) / temperature, 1)
        offsets += temperature * np.log((wanted + 1e-9) / (shares + 1e-9)).clip(-3, 3)
    return offsets - wanted @ offsets
