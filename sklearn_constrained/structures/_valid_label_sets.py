"""The valid label sets, for a training loop of your own."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from torch import Tensor

from .._utils import IGNORED, like, names_in_order
from ..constraints import Constraints, LabelIndex
from ._distribution import Distribution
from ._face import (
    as_given,
    as_numpy,
    as_tensor,
    check_k,
    check_scores,
    hinge_loss,
    log_prob,
)
from ._label_sets import LabelSets
from ._rules import ValidOutputs, bind_enforceable, refuse_callables
from ._structure import TIME_LIMIT


class ValidLabelSets:
    """All sets of labels that satisfy some logic rules, to search and to sum over.

    A set scores the sum of its labels' scores, and has the probability ``exp(score) / Z``,
    where ``Z`` adds up the valid sets. Each method takes scores of shape (batch, labels).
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

    def __init__(
        self,
        constraints: Constraints,
        label_names: Iterable[Hashable],
        time_limit: float | None = TIME_LIMIT,
    ) -> None:
        self.time_limit = time_limit
        self.constraints, self.label_names = constraints, names_in_order(label_names)
        refuse_callables(
            constraints,
            "ValidLabelSets",
            "Use Predicate, or leave it out.",
            and_rates=True,
        )
        labels = LabelIndex({None: self.label_names}, exclusive=False)
        valid = ValidOutputs(
            LabelSets(len(labels)), bind_enforceable(constraints, labels, "sample")
        )
        if valid.conditions:
            raise ValueError(
                "ValidLabelSets sees no input, so its rules cannot hold a Column. "
                "ConstrainedClassifier enforces such rules."
            )
        self._valid, self._structure = valid, valid.structure

    def __getstate__(self) -> tuple[object, ...]:
        return self.constraints, self.label_names, self.time_limit

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        ValidLabelSets.__init__(self, *state)

    def __repr__(self) -> str:
        return (
            f"ValidLabelSets({len(self._valid.names)} constraints, "
            f"{len(self.label_names)} labels)"
        )

    def _apply(
        self, method: Callable[[Distribution], Tensor], scores: object
    ) -> Tensor | np.ndarray:
        tensor = as_tensor(scores)
        if tensor.ndim != 2 or tensor.shape[1] != len(self.label_names):
            raise ValueError(
                f"scores must have the shape (batch, {len(self.label_names)}), got "
                f"{tuple(tensor.shape)}."
            )
        check_scores(tensor)
        return as_given(method(Distribution(self._structure, tensor)), scores)

    def log_partition(self, scores: object) -> Any:
        """Return ``log Z``, of shape (batch,)."""
        return self._apply(Distribution.log_partition, scores)

    def marginals(self, scores: object) -> Any:
        """Return each label's probability, of shape (batch, labels)."""
        return self._apply(Distribution.marginals, scores)

    def argmax(self, scores: object) -> Any:
        """Return the best valid set as 0/1 values, of shape (batch, labels)."""
        return self._apply(lambda x: _found(x.argmax(self.time_limit), x, 1), scores)

    def top_k(self, scores: object, k: int) -> Any:
        """Return the `k` best valid sets, best first, of shape (batch, k, labels)."""
        check_k(k)
        return self._apply(
            lambda x: _found(x.top_k(int(k), self.time_limit), x, k), scores
        )

    def log_prob(self, scores: object, y: Any) -> Any:
        """Return the log probability of each row of `y`, of shape (batch,).

        An entry of -1 is unknown, and is summed over. A row that no valid set agrees with
        gives minus infinity, and no gradient.
        """
        return self._apply(lambda valid: log_prob(valid, _known(y, valid)), scores)

    def hinge_loss(
        self,
        scores: object,
        y: Any,
        *,
        rescaling: str = "margin",
        cost: float | None = None,
    ) -> Any:
        """Return each row's structured hinge loss against the valid sets, of shape (batch,).

        `rescaling` is "margin", "slack" or "slack-margin". `cost` is that of a wrong label, and
        None means 1. Where `y` is -1, gold is the best valid set that agrees with the rest.
        """
        return self._apply(
            lambda valid: hinge_loss(valid, _known(y, valid), rescaling, cost), scores
        )


def _known(y: object, valid: Distribution) -> np.ndarray:
    known, shape = as_numpy(y), tuple(valid.scores.shape)
    if known.shape != shape or not np.isin(known, (IGNORED, -1, 0, 1)).all():
        raise ValueError(f"y must hold 0, 1 or -1, in the shape {shape}.")
    return known.astype(np.int8).clip(min=-1)


def _found(outputs: np.ndarray, valid: Distribution, k: int) -> Tensor:
    if (outputs < 0).any():
        row = np.argwhere(outputs < 0)[0, 0]
        raise ValueError(f"scores[{row}] has fewer than {k} valid label sets.")
    return like(outputs, valid.scores)
