"""Rules about the relations of a dependency tree."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from ._forms import SLOPES, SampleRule, excess
from ._probabilities import Probabilities
from ._protocol import BoundRule, Setting, as_list


class BoundTreeRule(BoundRule):
    claim: ClassVar[str]

    def __init__(self, rule: "TreeRule", columns: list[int]) -> None:
        self.form, self.columns, self.slope = rule.form, columns, SLOPES[rule.form]
        self.names = [self.claim.format(relation) for relation in rule.relations]

    def _above_one(self, count: Tensor, p: Probabilities) -> Tensor:
        return excess(count, 1, in_logs=self.form == "log" and not p.hard)


class BoundUnique(BoundTreeRule):
    claim = "a head has at most one {}"

    def values(self, p: Probabilities) -> Tensor:
        return self._above_one(p._select("p", self.columns).sum(1), p)

    def applies(self, p: Probabilities) -> Tensor:
        return p._select("p", self.columns).amax(1)


class BoundLeaf(BoundTreeRule):
    claim = "{} has no dependent"

    def values(self, p: Probabilities) -> Tensor:
        is_head = p.tensor[..., 1:].amax(1)
        return self._above_one(self.applies(p) + is_head[..., None], p)

    def applies(self, p: Probabilities) -> Tensor:
        return p._select("p", self.columns).sum(2)


@dataclass(repr=False)
class TreeRule(SampleRule):
    relations: list[Any]
    _bound: ClassVar[type[BoundTreeRule]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.relations = as_list(self.relations, self, "relations")

    def _bind(self, setting: Setting) -> BoundRule:
        if setting.n_axes != 3:
            raise ValueError(f"{self!r} is a rule for StructuredSVMParser.")
        return self._bound(self, list(map(setting.labels.column, self.relations)))


class UniqueDependent(TreeRule):
    """A head has at most one dependent with each of the relations.

    Parameters
    ----------
    relations : list of str
        Such as ``["nsubj", "obj"]``. A subtype, such as ``"nsubj:pass"``, is a
        relation of its own.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    """

    _bound = BoundUnique


class Leaf(TreeRule):
    """A word that is attached by one of the relations has no dependent.

    Parameters
    ----------
    relations, form
        As in :class:`UniqueDependent`.
    """

    _bound = BoundLeaf
