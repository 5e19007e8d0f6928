"""The valid label sets, for a training loop of your own."""

from typing import Any

import numpy as np
from torch import Tensor

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.public_structure import (
    RestrictedStructure,
    as_given,
    as_numpy,
    as_tensor,
    check_hinge,
    check_k,
    check_scores,
    gold_hinge_loss,
    gold_log_prob,
)
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    bind_enforceable,
)
from sklearn_constrained._logic.structures.label_sets import LabelSets
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.missing import IGNORED


class ValidLabelSets(RestrictedStructure):
    """All sets of labels that satisfy some logic rules, to search and to sum over.

    A set scores the sum of its labels' scores, and has the probability ``exp(score) / Z``,
    where ``Z`` adds up the valid sets. Each method takes scores of shape (batch, labels).
    Outputs and gold `y` are 0/1 values in that shape, and in `y` -1 is unknown.
    Tensors give differentiable tensors and arrays give arrays, in their own precision.

    The rules are compiled on first use. If they are too tangled to sum over, `argmax` and
    `top_k` still work, and the other methods raise ValueError.

    Parameters
    ----------
    constraints : logic rule, str or list of them
        About labels alone, without conditions on the input.
    label_names : list or dict
        The labels in the order of the scores, or a model's ``id2label``.
    time_limit : float or None, default=10.0
        The seconds that `argmax` and `top_k` may search for one row before they raise.

    Examples
    --------
    >>> valid = ValidLabelSets("puppy -> dog", ["puppy", "dog"])
    >>> valid.marginals([[0.0, 0.0]]).round(2)  # nothing, dog, or both
    array([[0.33, 0.67]])
    >>> valid.argmax([[3.0, -1.0]])
    array([[1., 1.]])
    """

    def _restrict(self) -> None:
        labels = LabelIndex({None: self.label_names}, exclusive=False)
        rules = bind_enforceable(self.constraints, Scope(labels))
        self._valid = ValidOutputs(LabelSets(len(labels)), rules)
        if self._valid.conditions:
            raise ValueError(
                "ValidLabelSets sees no input, so its rules cannot hold a Column. "
                "ConstrainedClassifier enforces such rules."
            )

    def log_partition(self, scores: object) -> Any:
        """Return ``log Z`` for each row, in the shape (batch,).

        Parameters
        ----------
        scores
            As in :class:`ValidLabelSets`.
        """
        return as_given(self._bind(scores).log_partition(), scores)

    def marginals(self, scores: object) -> Any:
        """Return the probability of each label, in the shape of the scores.

        Parameters
        ----------
        scores
            As in :class:`ValidLabelSets`.
        """
        return as_given(self._bind(scores).marginals(), scores)

    def argmax(self, scores: object) -> Any:
        """Return the best label set of each row, in the form of `y`.

        Parameters
        ----------
        scores
            As in :class:`ValidLabelSets`.
        """
        valid = self._bind(scores)
        return as_given(_found(valid.argmax(self.time_limit), 1, valid), scores)

    def top_k(self, scores: object, k: int) -> Any:
        """Return the `k` best label sets of each row on a second axis, best first.

        Parameters
        ----------
        scores
            As in :class:`ValidLabelSets`.
        k : int
            A row with fewer label sets raises ValueError.
        """
        k = check_k(k)
        valid = self._bind(scores)
        return as_given(_found(valid.top_k(k, self.time_limit), k, valid), scores)

    def log_prob(self, scores: object, y: object) -> Any:
        """Return the log probability of each gold label set, summed over unknown labels.

        Gold that agrees with no valid set gives minus infinity, and no gradient.

        Parameters
        ----------
        scores, y
            As in :class:`ValidLabelSets`.
        """
        valid = self._bind(scores)
        return as_given(gold_log_prob(valid, _known(y, valid)), scores)

    def hinge_loss(
        self,
        scores: object,
        y: object,
        *,
        rescaling: str = "margin",
        cost: object = None,
    ) -> Any:
        """Return each row's structured hinge loss against all valid sets.

        Where `y` is unknown, gold is the best valid set that agrees with the rest.

        Parameters
        ----------
        scores, y
            As in :class:`ValidLabelSets`.
        rescaling : {"margin", "slack", "slack-margin"}, default="margin"
            How the cost enters the loss.
        cost : float, default=None
            The cost of a wrong label. None means 1.
        """
        check_hinge(rescaling, cost)
        valid = self._bind(scores)
        losses = gold_hinge_loss(valid, _known(y, valid), rescaling, cost)
        return as_given(losses, scores)

    def _bind(self, scores: object) -> Distribution:
        tensor = as_tensor(scores)
        shape = tuple(tensor.shape)
        n_labels = len(self.label_names)
        if shape[1:] != (n_labels,):
            raise ValueError(
                f"scores must have the shape (batch, {n_labels}), got {shape}."
            )
        check_scores(tensor)
        return Distribution(self._valid.structure, tensor)


def _known(y: object, valid: Distribution) -> np.ndarray:
    """Check the gold labels, and return them with -1 for each unknown one."""
    shape = tuple(valid.scores.shape)
    known = np.full(shape, -1) if y is None else as_numpy(y)
    if known.shape != shape or not np.isin(known, (IGNORED, -1, 0, 1)).all():
        raise ValueError(f"y must hold 0, 1 or -1, in the shape {shape}.")
    return known.astype(np.int8).clip(min=-1)


def _found(outputs: np.ndarray, k: int, valid: Distribution) -> Tensor:
    """Return a search's outputs in the type of the scores, or raise if some are lacking."""
    lacking = np.argwhere(outputs < 0)
    if len(lacking):
        raise ValueError(
            f"scores[{lacking[0, 0]}] has fewer than {k} valid label sets."
        )
    return like(outputs, valid.scores)
