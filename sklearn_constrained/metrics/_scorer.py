"""A scorer for violations."""

from typing import Any

import numpy as np
import torch
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import _check_sample_weight

from ..constraints._rule_set import TOLERANCE, list_rules
from ..constraints._tally import count_broken
from ._predictions import Predictions


class ViolationScorer:
    """The scorer that :func:`make_violation_scorer` returns."""

    def __init__(self, constraints: Any, normalize: bool) -> None:
        self.constraints, self.normalize = constraints, normalize

    @torch.no_grad()
    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        """Return minus the violations of the estimator's predictions for X."""
        predictions = Predictions(estimator, X, y, self.constraints)
        counts = np.zeros(len(predictions.samples.rows))
        weights = _check_sample_weight(sample_weight, counts, dtype=np.float64)
        for chunk in predictions:
            counts[chunk.rows] = (
                count_broken(predictions.rules, chunk.hard).sum(1).cpu().numpy()
            )
        rates = [
            x
            for rule, _, p in predictions.rates(weights)
            for x in rule.values(p).tolist()
        ]
        excesses = [excess for excess in rates if excess > TOLERANCE]
        if self.normalize:
            return 0.0 - max(
                [float(np.average(counts > 0, weights=weights)), *excesses]
            )
        return 0.0 - float(counts @ weights + len(excesses))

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
    constraints: Any = None, *, normalize: bool = True
) -> ViolationScorer:
    """Make a scorer that gives minus the violations, so that greater is better.

    The scorer sees through a Pipeline or a search, and counts on what ``predict``
    returns.

    Parameters
    ----------
    constraints : callable or list of callables, default=None
        None means the estimator's own. Pass them to score an estimator without any.
    normalize : bool, default=True
        True scores the share of samples that break a rule, or the largest excess of a
        rate rule if that is larger. False scores the number of broken instances, in
        which a broken rate counts once.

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
    list_rules(constraints)
    return ViolationScorer(constraints, normalize)
