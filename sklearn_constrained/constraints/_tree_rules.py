"""Rules about the relations of a dependency tree."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor
from torch.nn.functional import pad

from ._forms import SampleRule
from ._probabilities import Probabilities
from ._protocol import BoundRule, Scope, as_list


class BoundTreeRule(BoundRule):
    claim: ClassVar[str]

    def __init__(self, rule: "TreeRule", columns: list[int]) -> None:
        self.form, self.columns = rule.form, columns
        # A hinge loss keeps its gradient to the end, so either form needs full pressure.
        self.slope = 0.2
        self.names = [self.claim.format(relation) for relation in rule.relations]

    def _by_pairs(self, p: Probabilities) -> bool:
        """Tell whether to demand that one arc of each forbidden pair trails by 1.

        A hinge loss leaves probabilities so flat that two arcs can both be predicted
        and still add up to less than 1. Leads, which are ratios in logs, do not hide it.
        """
        return self.form == "log" and not p.hard


class BoundUnique(BoundTreeRule):
    claim = "a head has at most one {}"

    def values(self, p: Probabilities) -> Tensor:
        if not self._by_pairs(p):
            return p._select("p", self.columns).sum(1) - 1
        _, arcs = p._contending_arcs(self.columns)
        return pad(arcs, (0, 0, 0, 0, 0, 1)).topk(2, dim=1).values[:, 1]

    def applies(self, p: Probabilities) -> Tensor:
        return p._select("p", self.columns).amax(1)


class BoundLeaf(BoundTreeRule):
    claim = "{} has no dependent"

    def values(self, p: Probabilities) -> Tensor:
        if not self._by_pairs(p):
            return self.applies(p) + p.tensor[..., 1:, None].amax(1) - 1
        heads, arcs = p._contending_arcs(self.columns)
        return arcs.amax(2).minimum(heads[..., 1:, None].amax(1))

    def applies(self, p: Probabilities) -> Tensor:
        return p._select("p", self.columns).sum(2)


@dataclass(repr=False)
class TreeRule(SampleRule):
    relations: list[Any]
    _bound: ClassVar[type[BoundTreeRule]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.relations = as_list(self.relations, self, "relations")

    def _bind(self, scope: Scope) -> BoundRule:
        if scope.n_axes != 3:
            raise ValueError(f"{self!r} is a rule for StructuredSVMParser.")
        return self._bound(self, list(map(scope.labels.column, self.relations)))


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
