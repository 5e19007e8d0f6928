"""Terms that learn from `Usually`: weighted votes for a class, or else a bounded penalty."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.log_loss import cross_entropy
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.tally import Tally
from sklearn_constrained._core.training.data import TrainingData
from sklearn_constrained._core.training.forward_pass import ForwardPass
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._features.heuristics.bound import (
    BoundHeuristic,
    CastVotes,
    cast_votes,
)
from sklearn_constrained._features.heuristics.class_shares import BoundShares
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.names import abridged
from sklearn_constrained._utils.sums import add_all

# A stated confidence counts for as much as this many labelled rows. With fewer, a handful of
# labels can flip all rows that a heuristic votes on.
_PRIOR_ROWS = 16
# A label counts for as much as this many rows with votes.
_VOTES_PER_LABEL = 4
_LEAST_LABEL_WEIGHT = 0.1
_MOST_VOTES = 500_000_000


def _votes_on(
    rules: BoundRules, samples: Samples, members: np.ndarray
) -> Iterator[CastVotes]:
    """For each heuristic, yield its votes, whose rows are positions in `samples.rows`."""
    rows = samples.rows
    return cast_votes(rules, samples.context(rows), len(rows), members)


def corrected_confidences(
    rules: BoundRules, head: Head, labelled: Samples, members: np.ndarray | None
) -> np.ndarray:
    """Return the mean of each heuristic's Beta posterior, given the labelled samples."""
    stated = np.array(
        [x.confidence for x in rules.of_kind(BoundHeuristic) for _ in x.names]
    )
    if members is None:
        tally = Tally(rules)
        for batch in labelled.batches(len(head.labels) + len(rules), "cpu"):
            for p, is_complete in head.gold(batch):
                tally.add(p, is_complete)
        is_soft = rules.is_soft.numpy()
        applied = tally.applied[is_soft]
        right = applied - tally.instances[is_soft]
    else:
        gold = labelled.targets[labelled.rows]
        is_known = gold >= 0
        known = labelled.only(labelled.rows[is_known])
        gold = gold[is_known]
        right, applied = np.transpose(
            [
                (allowed[np.arange(len(rows)), gold[rows]].sum(), len(rows))
                for rows, allowed in _votes_on(rules, known, members)
            ]
        )
    return (_PRIOR_ROWS * stated + right) / (_PRIOR_ROWS + applied)


def class_names(labels: LabelIndex, members: np.ndarray) -> list[str]:
    """Name some classes, each by the last of the labels that its row of `members` marks."""
    return [repr(labels.keys[x.nonzero()[0][-1]]) for x in members]


def _weight(confidence: np.ndarray | float, chance: np.ndarray | float) -> np.ndarray:
    """Rise from 0, for a heuristic that is no better than chance, to 1."""
    chance = np.minimum(chance, 0.5)
    return np.maximum(confidence - chance, 0) / (1 - chance)


def _has_labels(samples: Samples) -> bool:
    targets = samples.targets
    return targets is not None and targets[samples.rows].max() >= 0


def _count_votes(
    rules: BoundRules, samples: Samples, confidences: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's votes for each class, and the weight of its weightiest vote."""
    n_rows = len(samples.rows)
    n_classes = len(members)
    if n_rows * n_classes > _MOST_VOTES:
        raise ValueError(
            f"Heuristics keep {_MOST_VOTES:,} votes, too few for {n_rows:,} rows of "
            f"{n_classes:,} classes. Give partial_fit some of the rows at a time."
        )
    votes = np.zeros((n_rows, n_classes), np.float32)
    weights = np.zeros(n_rows, np.float32)
    by_rule = _votes_on(rules, samples, members)
    for (rows, allowed), confidence in zip(by_rule, confidences, strict=True):
        weight = _weight(confidence, allowed.mean(1))
        votes[rows] += allowed * (weight / allowed.sum(1))[:, None]
        weights[rows] = np.maximum(weights[rows], weight)
    return votes, weights


class Votes:
    """Each heuristic spreads its weight over the classes that it leaves in a row."""

    def __init__(
        self,
        rules: BoundRules,
        confidences: np.ndarray,
        pools: list[Samples],
        members: np.ndarray,
    ) -> None:
        # By the table that they come from: the votes of each row, and its weightiest.
        self.tables: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for pool in pools:
            table = pool.columns
            if id(table) not in self.tables:
                end = 1 + max(x.rows.max() for x in pools if x.columns is table)
                whole = pool.only(np.arange(end))
                self.tables[id(table)] = _count_votes(
                    rules, whole, confidences, members
                )
        if any(map(_has_labels, pools)):
            return
        is_voted = np.any([votes.any(0) for votes, _ in self.tables.values()], 0)
        if not is_voted.any():
            raise ValueError(
                "No heuristic applies to any row, so there is nothing to learn from."
            )
        if is_voted.sum() == 1 and not rules.of_kind(BoundShares):
            names = class_names(rules.scope.labels, members[~is_voted])
            raise ValueError(
                f"The heuristics vote for one class only, and never for {abridged(names)}. Add "
                "one for another class, some labels, or class_shares(...)."
            )

    def winners(self, samples: Samples) -> np.ndarray:
        """Return the class with the most votes in each row, or -1 if it has no vote."""
        votes, weights = self._of(samples, samples.rows)
        return np.where(weights > 0, votes.argmax(1), -1)

    def _of(self, samples: Samples, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        votes, weights = self.tables[id(samples.columns)]
        return votes[rows], weights[rows]

    def label_weight(self, data: TrainingData) -> float:
        """Weigh the labels down, since a full batch of a few would drown out many votes."""
        n_voted = sum(int((self.winners(x) >= 0).sum()) for x in data.unlabelled)
        if not (n_voted and _has_labels(data.labelled)):
            return 1.0
        return min(max(_VOTES_PER_LABEL * len(data) / n_voted, _LEAST_LABEL_WEIGHT), 1)

    def __call__(self, forward: ForwardPass) -> Tensor | None:
        batches = filter(None, (forward.batch, forward.batch.unlabelled))
        losses = [self._loss(forward, batch) for batch in batches]
        present = [x for x in losses if x is not None]
        return add_all(present) if present else None

    def _loss(self, forward: ForwardPass, batch: Batch) -> Tensor | None:
        votes, weights = self._of(batch.source, batch.rows)
        if batch.codes is not None:
            weights = weights * (batch.codes < 0)
        if not weights.any():
            return None
        # Without some of its input, the network must find what goes with a heuristic's cue.
        scores = cast(Tensor, forward.noisy_scores(batch))
        head = cast(ClassHead, forward.head)
        model = head.distribution(head.model, head.logits(scores), batch)
        wanted = model.rescored(like(np.log(votes + 1e-9), scores))
        losses = cross_entropy(model, wanted.marginals())
        if head.valid.conditions:
            losses = losses.where(wanted.log_partition() > -torch.inf, 0)
        return batch.total(losses * like(weights, scores)) * batch.share


class SoftRulePenalty:
    """Where outputs are no single class, each heuristic may be broken only so probably."""

    def __init__(self, rules: BoundRules, confidences: np.ndarray) -> None:
        self.rules = rules.of_kind(BoundHeuristic)
        self.allowed = torch.from_numpy(1 - confidences)
        self.weights = torch.from_numpy(_weight(confidences, 0.5))

    def __call__(self, forward: ForwardPass) -> Tensor | None:
        totals = []
        for scores, batch in forward.scored_batches(allow_noise=True):
            for p in forward.head.probabilities(scores, batch):
                broken = torch.cat([rule.values(p) for rule in self.rules], -1)
                # The log of the probability that it holds, which never stops pulling.
                needed = 1.01 - self.allowed.to(broken)
                lacking = (needed / (1.01 - broken.clamp(0, 1))).log()
                penalties = lacking.relu() @ self.weights.to(broken)
                by_sample = penalties.reshape(len(p), -1).sum(1)
                weights = 1 if p._weights is None else p._weights
                totals.append((by_sample * weights).sum() * batch.share)
        return add_all(totals)
