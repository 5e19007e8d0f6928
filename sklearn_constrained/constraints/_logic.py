"""Logic rules over the labels of a sample, or of each word."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ._inequalities import Inequality, LogicRule, Statement
from ._labels import plain
from ._operands import AnyOf
from ._protocol import as_list


def _implication(premise: Any, conclusion: Any) -> Inequality:
    options = conclusion.labels if isinstance(conclusion, AnyOf) else [conclusion]
    return Inequality((premise,), tuple(options), 0)


@dataclass(repr=False)
class _PairRule(LogicRule):
    a: Any
    b: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.a, list | set) or isinstance(self.b, list | set):
            raise ValueError(f"In {self!r}, wrap the list in AnyOf(...) or AllOf(...).")
        self.a, self.b = plain(self.a), plain(self.b)


class Implies(_PairRule):
    """Where `a` holds, `b` holds.

    Parameters
    ----------
    a, b : operand
        A label, an ``(output, label)`` pair, :class:`AnyOf`, :class:`AllOf` or
        :class:`Not`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> p = Probabilities([[0.75, 0.25]], ["dog", "animal"])
    >>> Implies("dog", "animal", form="linear")(p)
    tensor([[0.5000]])
    """

    def _statements(self) -> Iterator[Statement]:
        yield Statement(repr(self), [_implication(self.a, self.b)])


class Iff(_PairRule):
    """`a` and `b` hold together or not at all.

    Parameters
    ----------
    a, b : operand
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    """

    def _statements(self) -> Iterator[Statement]:
        both_ways = [_implication(self.a, self.b), _implication(self.b, self.a)]
        yield Statement(repr(self), both_ways)


@dataclass(repr=False)
class _GroupRule(LogicRule):
    labels: list[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.labels = as_list(self.labels, self)


class MutuallyExclusive(_GroupRule):
    """At most one of the labels holds.

    Parameters
    ----------
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    """

    def _statements(self) -> Iterator[Statement]:
        yield Statement(repr(self), [Inequality(tuple(self.labels), (), 1)])


class AtLeastOne(_GroupRule):
    """At least one of the labels holds.

    Parameters
    ----------
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    """

    def _statements(self) -> Iterator[Statement]:
        yield Statement(repr(self), [Inequality((), tuple(self.labels), -1)])


class ExactlyOne(_GroupRule):
    """Exactly one of the labels holds.

    Parameters
    ----------
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    """

    def _statements(self) -> Iterator[Statement]:
        group = tuple(self.labels)
        yield Statement(
            repr(self), [Inequality(group, (), 1), Inequality((), group, -1)]
        )


@dataclass(repr=False)
class AtMost(LogicRule):
    """At most `k` of the labels hold.

    Parameters
    ----------
    k : int
        0 or more.
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    """

    k: int
    labels: list[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.k, Integral) or self.k < 0:
            raise ValueError(
                f"The k of AtMost must be an integer >= 0, got {self.k!r}."
            )
        self.labels = as_list(self.labels, self)

    def _statements(self) -> Iterator[Statement]:
        yield Statement(repr(self), [Inequality(tuple(self.labels), (), int(self.k))])
