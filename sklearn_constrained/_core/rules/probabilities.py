"""What a constraint of the user's sees: probabilities, and masks from the input."""

import functools

import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._logic.inequalities import LogicRule, Statement
from sklearn_constrained._logic.rules import AtLeastOne
from sklearn_constrained._logic.text.reading import parse_rules
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.names import UnknownLabelError


class Probabilities(BaseProbabilities):
    """The probabilities that a model gives a batch, indexed by label.

    ``p["dog"]`` selects a label, ``p[["dog", "cat"]]`` adds a last axis, and
    ``p["ner", "B-PER"]`` selects from one of several outputs, and ``p["ner"]`` all of it.
    Estimators build this object for their constraints; build one yourself to test a rule
    without a model. Where the outputs are numbers, ``p["rent"]`` is the predicted one, in
    its own units.

    Parameters
    ----------
    tensor : array-like of shape (batch, ..., n_labels)
        The probabilities. For arcs, of shape (batch, n, n + 1, n_relations).
    labels : list or dict
        The labels of the last axis, or for several outputs a dict from each output's
        name to its labels.
    context : dict, default=None
        Side data by name, with the batch on the first axis.
    hard : bool, default=False
        Whether the values are predictions, 0 or 1.
    inputs, targets : object, default=None
        The batch itself.

    Attributes
    ----------
    tensor : Tensor
        All probabilities. For arcs, they leave out the relations.
    log, log_not
        Indexed like this object, for stable ``log(p)`` and ``log(1 - p)``. Each
        has a ``tensor`` too.
    context : mapping
        The columns of X by name or position, or the fields of the words. Numbers come
        as tensors, and anything else as NumPy arrays.
    hard : bool
        True when violations are being counted.
    inputs
        What the module received.
    targets : Tensor or None
        Class positions, 0/1 labels or heads, with -1 where unknown. None for
        unlabelled samples.

    Examples
    --------
    >>> p = Probabilities([[0.75, 0.5]], ["puppy", "dog"])
    >>> p["puppy"] - p["dog"]
    tensor([0.2500])
    """

    def mask(self, condition: object) -> Tensor:
        """Return 1 where a condition on columns or word fields holds, and else 0.

        The condition is text, such as ``'upos == "VERB"'``, or made from :class:`Column`. The
        result broadcasts against ``p[label]``. For arcs, it is about the dependent.
        """
        if isinstance(condition, str):
            statement = _parsed(condition)
        else:
            statement = _resolved(AtLeastOne([condition]))
        facts = {x: self.context.passes(x) for x in statement.leaves()}
        mask = like(statement.holds(facts), self.tensor)
        return mask[..., None] if self._unit == "arc" else mask

    def head_mask(self, condition: object) -> Tensor:
        """For arcs: like :meth:`mask`, about the head. It is 0 for the root."""
        self._need_arcs("head_mask")
        return pad(self.mask(condition).mT, (1, 0))

    @property
    def distance(self) -> Tensor:
        """For arcs: the head's position less the word's. It is 0 for the root."""
        self._need_arcs("distance")
        arcs = self.tensor
        positions = torch.arange(arcs.shape[1]).to(arcs)
        return pad(positions - positions[:, None], (1, 0)).expand_as(arcs)

    def _need_arcs(self, name: str) -> None:
        if self._unit != "arc":
            raise ValueError(f"p.{name} exists only for the arcs of a tree.")


@functools.lru_cache(1000)
def _parsed(text: str) -> Statement:
    rules = parse_rules(text)
    if len(rules) != 1 or not isinstance(rules[0], LogicRule):
        raise ValueError(f"A mask takes one condition, got {text!r}.")
    return _resolved(rules[0])


def _resolved(rule: LogicRule) -> Statement:
    try:
        return rule._resolve(LabelIndex({}, exclusive=False))[0]
    except UnknownLabelError as error:
        raise ValueError(
            f"A mask takes comparisons of columns or word fields, but {error.key!r} is none."
        ) from None
