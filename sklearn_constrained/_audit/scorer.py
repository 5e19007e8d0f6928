"""A scorer for violations."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_constrained._audit.any_model import predictions_of
from sklearn_constrained._audit.judgement import Judgement
from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.rules.tally import count_broken
from sklearn_constrained._utils.arrays import sample_weights
from sklearn_constrained._utils.types import LabelNames


@dataclass(eq=False)
class ViolationScorer:
    """The scorer that :func:`make_violation_scorer` returns."""

    constraints: Constraints
    normalize: bool
    # These defaults also serve older pickles, which lack the fields.
    label_names: LabelNames = None
    tolerance: float | None = None

    @torch.no_grad()
    def __call__(
        self,
        estimator: object,
        X: object,
        y: object = None,
        sample_weight: object = None,
    ) -> float:
        """Return minus the violations of the estimator's predictions for X."""
        predictions = predictions_of(
            estimator, X, y, self.constraints, self.label_names
        )
        judgement = Judgement(
            predictions,
            self.constraints,
            has_targets=y is not None,
            tolerance=self.tolerance,
        )
        rules = judgement.rules
        for rule in rules.rules:
            if y is None and rule.needs_targets:
                raise ValueError(f"The constraint {rule.names[0]} needs y.")
        counts = np.zeros(judgement.n_samples)
        judgement.weights = weights = sample_weights(sample_weight, len(counts))
        is_strict = ~(rules.is_soft | rules.is_aggregate)
        counted = is_strict if is_strict.any() else rules.is_soft
        counted = counted[rules.by_sample]
        for chunk in judgement:
            by_constraint = count_broken(rules, chunk.hard).cpu()
            counts[chunk.rows] = by_constraint[:, counted].sum(1).numpy()
        broken = []
        is_measurable = True
        for rule in judgement.aggregates:
            excesses = rule.audited(judgement.all_predictions)
            is_measurable &= not excesses.isnan().all()
            broken += [x for x in excesses.tolist() if x > TOLERANCE]
        if not is_measurable:
            return np.nan
        if self.normalize:
            return 0.0 - max([float(np.average(counts > 0, weights=weights)), *broken])
        return 0.0 - float(counts @ weights + len(broken))

    def _accept_sample_weight(self) -> bool:
        # A search without metadata routing asks this of each scorer in a dict.
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for `sample_weight` when metadata routing is on."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return (
            f"make_violation_scorer({self.constraints!r}, normalize={self.normalize})"
        )


def make_violation_scorer(
    constraints: Constraints = None,
    *,
    normalize: bool = True,
    label_names: LabelNames = None,
    tolerance: float | None = None,
) -> ViolationScorer:
    """Make a scorer that gives minus the violations, so that greater is better.

    The scorer takes any model, sees through a Pipeline or a search, and counts on
    what ``predict`` returns. It gives NaN if no bound of a rate rule can be measured.
    Heuristics count only if there is no other rule on single samples.

    Parameters
    ----------
    constraints : rule, str or list of them, default=None
        None means the estimator's own. Pass them to score an estimator without any.
    normalize : bool, default=True
        True scores the share of samples that break a rule, or the largest excess of a
        rate rule if that is larger. False scores the number of broken instances, in
        which a broken rate counts once.
    label_names, tolerance
        As in :func:`violation_report`.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y=None, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn_constrained import ConstrainedNeuralClassifier
    >>> X = [[-2.0], [-1.0], [1.0], [2.0]]
    >>> model = ConstrainedNeuralClassifier(random_state=0).fit(X, ["a", "a", "a", "b"])
    >>> make_violation_scorer(lambda p: p["b"])(model, X)
    -0.25
    """
    Rules(constraints)
    return ViolationScorer(constraints, normalize, label_names, tolerance)
