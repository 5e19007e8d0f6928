"""The valid label sets, for a training loop of your own."""

import numpy as np

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.public_structure import (
    BoundScores,
    RestrictedStructure,
    as_numpy,
    as_tensor,
    check_scores,
)
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    bind_enforceable,
)
from sklearn_constrained._logic.structures.label_sets import LabelSets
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
        rules = bind_enforceable(self.constraints, labels, "sample")
        self._valid = ValidOutputs(LabelSets(len(labels)), rules)
        if self._valid.conditions:
            raise ValueError(
                "ValidLabelSets sees no input, so its rules cannot hold a Column. "
                "ConstrainedClassifier enforces such rules."
            )

    def _bind(self, scores: object, y: object) -> BoundScores:
        tensor = as_tensor(scores)
        known = None
        if tensor.ndim != 2 or tensor.shape[1] != len(self.label_names):
            raise ValueError(
                f"scores must have the shape (batch, {len(self.label_names)}), got "
                f"{tuple(tensor.shape)}."
            )
        check_scores(tensor)
        if y is not None:
            known = as_numpy(y)
            shape = tuple(tensor.shape)
            if known.shape != shape or not np.isin(known, (IGNORED, -1, 0, 1)).all():
                raise ValueError(f"y must hold 0, 1 or -1, in the shape {shape}.")
            known = known.astype(np.int8).clip(min=-1)
        return BoundScores(
            Distribution(self._valid.structure, tensor), "valid label set", known
        )
