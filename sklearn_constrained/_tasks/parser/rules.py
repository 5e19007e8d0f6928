"""Rules about the relations of a dependency tree."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.forms import SampleRule
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import BoundRule, Scope, as_list
from sklearn_constrained._logic.text.grammar import in_rule_text

# A hinge loss keeps its gradient to the end, so either form needs a large multiplier.
_SLOPE = 0.2
_ALL = slice(None)

# Forbids a slice of (label, word, head).
Ban = tuple[int | slice, int | slice, int | slice]


class RelationFormula(NamedTuple):
    """A demand on the arcs that have one relation; `conflict` is its rule's method."""

    relation: int
    conflict: Callable[[np.ndarray, np.ndarray, int], tuple[Ban, Ban] | None]


class BoundTreeRule(BoundRule):
    claim: ClassVar[str]

    def __init__(self, rule: "TreeRule", columns: list[int]) -> None:
        self.form = rule.form
        self.columns = columns
        self.slope = _SLOPE
        self.names = [rule._named(self.claim.format(name)) for name in rule.relations]
        self.formulas = [RelationFormula(column, self.conflict) for column in columns]

    @staticmethod
    @abstractmethod
    def conflict(
        heads: np.ndarray, words: np.ndarray, label: int
    ) -> tuple[Ban, Ban] | None:
        """Return None if the `words` with the relation obey the rule, or else two bans.

        Each ban excludes this tree, and every valid tree survives one of them.
        """

    def _by_pairs(self, p: BaseProbabilities) -> bool:
        """Tell whether to demand that one arc of each forbidden pair trails by 1.

        A hinge loss leaves probabilities so flat that two arcs can both be predicted
        and still add up to less than 1. Margins, which are ratios in logs, do not hide it.
        """
        return self.form == "log" and not p.hard


class BoundUnique(BoundTreeRule):
    claim = "a head has at most one {}"

    @staticmethod
    def conflict(
        heads: np.ndarray, words: np.ndarray, label: int
    ) -> tuple[Ban, Ban] | None:
        taken = set()
        for word, head in zip(words.tolist(), heads[words].tolist(), strict=True):
            if head in taken:
                return (label, slice(word), head), (label, slice(word, None), head)
            taken.add(head)
        return None

    def values(self, p: BaseProbabilities) -> Tensor:
        if not self._by_pairs(p):
            return p._select("p", self.columns).sum(1) - 1
        _, arcs = p._contending_arcs(self.columns)
        return pad(arcs, (0, 0, 0, 0, 0, 1)).topk(2, dim=1).values[:, 1]

    def applies(self, p: BaseProbabilities) -> Tensor:
        return p._select("p", self.columns).amax(1)


class BoundLeaf(BoundTreeRule):
    claim = "{} has no dependent"

    @staticmethod
    def conflict(
        heads: np.ndarray, words: np.ndarray, label: int
    ) -> tuple[Ban, Ban] | None:
        for word in words[np.isin(words + 1, heads)]:
            return (label, word, _ALL), (_ALL, _ALL, word + 1)
        return None

    def values(self, p: BaseProbabilities) -> Tensor:
        if not self._by_pairs(p):
            return self.applies(p) + p.tensor[..., 1:, None].amax(1) - 1
        heads, arcs = p._contending_arcs(self.columns)
        return arcs.amax(2).minimum(heads[..., 1:, None].amax(1))

    def applies(self, p: BaseProbabilities) -> Tensor:
        return p._select("p", self.columns).sum(2)


@dataclass(repr=False)
class TreeRule(SampleRule):
    relations: list[str]
    _bound: ClassVar[type[BoundTreeRule]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.relations = as_list(self.relations, self, "relations")

    def _implied_scope(self, label_names: list[Hashable]) -> Scope:
        return Scope(LabelIndex({None: label_names}, exclusive=False), "arc")

    def _bind(self, scope: Scope) -> BoundRule:
        if scope.unit != "arc":
            raise ValueError(f"{self!r} is a rule for StructuredSVMParser.")
        return self._bound(self, list(map(scope.labels.column, self.relations)))


@in_rule_text
class UniqueDependent(TreeRule):
    """A head has at most one dependent with each of the relations.

    Parameters
    ----------
    relations : list of str
        Such as ``["nsubj", "obj"]``. A subtype, such as ``"nsubj:pass"``, is a
        relation of its own.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _bound = BoundUnique


@in_rule_text
class Leaf(TreeRule):
    """A word that is attached by one of the relations has no dependent.

    Parameters
    ----------
    relations, form, name
        As in :class:`UniqueDependent`.
    """

    _bound = BoundLeaf
