"""Shift the scores until the predictions have the stated or the estimated class shares."""

from collections.abc import Hashable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from sklearn_constrained._core.feature import Feature, Fit, Reliance
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.settings import Settings
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._data.tables.other_scale import two_sample_statistic
from sklearn_constrained._features.heuristics.class_shares import (
    BoundShares,
    ClassShares,
)
from sklearn_constrained._features.heuristics.feature import Heuristics
from sklearn_constrained._features.heuristics.rules import Usually
from sklearn_constrained._features.heuristics.votes import Votes, class_names
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad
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


# Keeps AdaGrad from learning the heuristics' mistakes on rare words. Without labels it
# gains 3 points on YouTube, 5 on TREC and 19 on SMS. Under stated shares it keeps the
# network from learning its own mistakes, which gains 30 on SMS.
_INITIAL_ACCUMULATOR = 1e-3


class Shares(Feature):
    """Finds offsets for the scores, under which the classes have their shares."""

    kind = ClassShares | Usually
    finds = "offsets"
    rule: BoundShares | None = None
    # How much of the way the predictions go toward the shares.
    shrinkage = 1.0

    def named_classes(self) -> list[Hashable]:
        return [
            x
            for rule in self.rules.built_in
            if isinstance(rule, ClassShares)
            for x in rule.shares
        ]

    def settings(self, settings: Settings, data: TrainingData) -> Settings:
        if settings.optimizer is RowAdagrad:
            return settings.noting(initial_accumulator=_INITIAL_ACCUMULATOR)
        return settings

    def prepare(self, fit: Fit) -> Fit:
        stated = fit.rules.of_kind(BoundShares)
        if len(stated) > 1:
            raise ValueError("State ClassShares only once.")
        self.rule = rule = stated[0] if stated else self._estimated(fit)
        if rule is None:
            return fit
        head = cast(ClassHead, fit.head)
        members = head.class_members
        if members is None:
            raise ValueError(
                "ClassShares needs one class for each sample. For labels or several outputs, "
                "MaxRate bounds how often each is predicted."
            )
        # A share may also be that of a label which several classes have.
        self.groups = groups = members[:, rule.columns]
        odd = class_names(head.labels, members[groups.sum(1) != 1])
        if odd:
            raise ValueError(
                f"ClassShares must give each class exactly one share, unlike {abridged(odd)}."
            )
        # The classes of one group are taken to be equally common.
        shares = rule.shares
        data = replace(fit.data, frequencies=groups @ (shares / groups.sum(0)))
        settings = fit.settings.noting(class_shares=shares.tolist())
        return replace(fit, data=data, settings=settings)

    def _estimated(self, fit: Fit) -> BoundShares | None:
        """Estimate the shares from the labels, if those are a random sample of all rows.

        Votes alone would favour the classes that the heuristics find.
        """
        data = fit.data
        labelled = data.labelled
        pools = data.unlabelled
        (votes,) = (x.term for x in fit.features if isinstance(x, Heuristics))
        gold = labelled.targets[labelled.rows]
        if not (
            isinstance(votes, Votes)
            and pools
            and _has_plain_classes(fit)
            and gold.min() >= 0
        ):
            return None
        n_classes = len(fit.head.labels)
        few = votes.winners(labelled) + 1
        rest = np.concatenate([votes.winners(x) for x in pools]) + 1
        counts = np.array([np.bincount(x, None, n_classes + 1) for x in (few, rest)])
        test = stats.chi2_contingency(counts[:, counts.any(0)], correction=False)
        if test.pvalue < _SIGNIFICANCE or any(
            two_sample_statistic(labelled, x) < 1 for x in pools
        ):
            return None
        shares = _stratified_shares(gold, few, counts.sum(0), n_classes)
        variance = (shares * (1 - shares)).max() / len(gold)
        self.shrinkage = data.unlabelled_share / (1 + variance / _BIAS_OF_VOTES**2)
        return BoundShares([], list(range(n_classes)), shares, 0)

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        rule = self.rule
        if rule is None:
            return {}
        data = fit.data
        head = cast(ClassHead, net.head)
        pools = [data.labelled, *data.without_targets]
        if data.held_out:
            pools.append(data.held_out)
        share = _MOST_CELLS / len(self.groups) / sum(len(x.rows) for x in pools)
        scored = [
            x
            for pool in pools
            for x in head.scored(net.module_, _random_part(pool, share), net.device)
        ]
        weights = np.concatenate([batch.row_weights for _, batch in scored])
        # Under a threshold, gains are logits and no longer scores.
        scale = 1 if head.cutoffs is None else np.mean(head.temperature)
        offsets = np.zeros(len(head.labels))
        # A link answers an offset otherwise than a softmax does, so it takes several rounds.
        for _ in range(5 if head.link else 1):
            head = replace(head, found={**head.found, "offsets": offsets})
            gains = np.concatenate([_valid_gains(head, *x) for x in scored])
            best = np.column_stack([gains[:, group].max(1) for group in self.groups.T])
            has_class = best.max(1) > -np.inf
            offsets[rule.columns] += scale * _offsets(
                best[has_class], weights[has_class], rule, self.shrinkage
            )
        return {"offsets": offsets}

    def relies_on(self) -> list[Reliance]:
        # Estimated shares come from the labels, and stay true when the heuristics go.
        return [(repr(x),) for x in self.rules.of_kind(ClassShares)]


def _valid_gains(head: ClassHead, scores: Tensor, batch: Batch) -> np.ndarray:
    """Return the gain of each class, and minus infinity where the rules forbid it."""
    choice = head.deciding(head.gains(head.adjusted(scores)).cpu().double(), batch)
    is_valid = choice.rescored(torch.zeros_like(choice.scores)).marginals() > 0
    return choice.scores.where(is_valid, -torch.inf).numpy()


def _has_plain_classes(fit: Fit) -> bool:
    """Tell whether each class is one label, and nothing asks for other shares than the true."""
    head = cast(ClassHead, fit.head)
    weights = fit.data.labelled.weights
    members = head.members_of(range(len(head.labels)))
    is_flat = np.array_equal(members, np.eye(head.n_parts))
    return is_flat and not (
        (weights is not None and np.ptp(weights) > 0)
        or head.loss.class_weights is not None
        or np.ndim(head.loss.cost)
        or head.cutoffs is not None
        or fit.rules.steers_aggregates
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
    room = max(rule.tolerance - _RESERVE, 0)
    largest = abs(excess).max()
    if room >= largest:
        return offsets
    wanted = rule.shares + excess * max(room / largest, 1 - shrinkage)
    behind = gains.max(1, keepdims=True) - gains
    spread = behind[np.isfinite(behind)].mean() or 1.0
    for temperature in spread * _TEMPERATURES:
        shares = weights @ special.softmax((gains + offsets) / temperature, 1)
        offsets += temperature * np.log((wanted + 1e-9) / (shares + 1e-9)).clip(-3, 3)
    return offsets - wanted @ offsets
