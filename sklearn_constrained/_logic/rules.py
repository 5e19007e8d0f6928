"""Logic rules over the labels of a sample, or of each word."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

from sklearn_constrained._core.rules.protocol import as_list
from sklearn_constrained._logic.inequalities import (
    Inequality,
    LogicRule,
    Statement,
    exactly_one,
)
from sklearn_constrained._logic.operands import AnyOf
from sklearn_constrained._logic.text.printing import Writer
from sklearn_constrained._utils.names import plain


def _implication(premise: object, conclusion: object) -> Inequality:
    options = conclusion.labels if isinstance(conclusion, AnyOf) else [conclusion]
    return Inequality((premise,), tuple(options), 0)


class _SingleRule(LogicRule):
    """A rule that is one constraint."""

    @abstractmethod
    def _inequalities(self) -> list[Inequality]: ...

    def _statements(self) -> Iterator[Statement]:
        yield Statement(self._title(), self._inequalities())


@dataclass(repr=False)
class _PairRule(_SingleRule):
    a: object
    b: object
    _arrow: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.a, list | set) or isinstance(self.b, list | set):
            raise ValueError(f"In {self!r}, wrap the list in AnyOf(...) or AllOf(...).")
        self.a = plain(self.a)
        self.b = plain(self.b)

    def _text(self, write: Writer) -> str:
        return f"{write.operand(self.a)} {self._arrow} {write.operand(self.b)}"


class Implies(_PairRule):
    """Where `a` holds, `b` holds.

    Parameters
    ----------
    a, b : operand
        A label, an ``(output, label)`` pair, a comparison of a :class:`Column`, or
        :class:`AnyOf`, :class:`AllOf` or :class:`Not` around operands.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> p = Probabilities([[0.75, 0.25]], ["dog", "animal"])
    >>> Implies("dog", "animal", form="linear")(p)
    tensor([[0.5000]])
    """

    _arrow = "->"

    def _inequalities(self) -> list[Inequality]:
        return [_implication(self.a, self.b)]


class Iff(_PairRule):
    """`a` and `b` hold together or not at all.

    Parameters
    ----------
    a, b : operand
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _arrow = "<->"

    def _inequalities(self) -> list[Inequality]:
        return [_implication(self.a, self.b), _implication(self.b, self.a)]


@dataclass(repr=False)
class _GroupRule(_SingleRule):
    labels: list[Any]
    _function: ClassVar[str]

    def _text(self, write: Writer) -> str:
        return f"{self._function}({write.operands(self.labels)})"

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
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _function = "mutually_exclusive"

    def _inequalities(self) -> list[Inequality]:
        return [Inequality(tuple(self.labels), (), 1)]


class AtLeastOne(_GroupRule):
    """At least one of the labels holds.

    Parameters
    ----------
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _function = "at_least_one"

    def _inequalities(self) -> list[Inequality]:
        return [Inequality((), tuple(self.labels), -1)]


class ExactlyOne(_GroupRule):
    """Exactly one of the labels holds.

    Parameters
    ----------
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.
    """

    _function = "exactly_one"

    def _inequalities(self) -> list[Inequality]:
        return exactly_one(tuple(self.labels))


@dataclass(repr=False)
class AtMost(_SingleRule):
    """At most `k` of the labels hold.

    Parameters
    ----------
    k : int
        0 or more.
    labels : list of operands
        As in :class:`Implies`.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.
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

    def _inequalities(self) -> list[Inequality]:
        return [Inequality(tuple(self.labels), (), int(self.k))]

    def _text(self, write: Writer) -> str:
        return f"at_most({self.k}, {write.operands(self.labels)})"
