"""A plain Python test as a rule that can be enforced."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import as_list
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.typed_column import distinct_rows
from sklearn_constrained._logic.conditions.column import Column, comparable
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import Inequality, LogicRule, Statement
from sklearn_constrained._logic.operands import Gate, Node, resolve

MAX_COMBINATIONS = 4096


@dataclass(repr=False, eq=False)
class Predicate(LogicRule):
    """A function of a few labels, classes or columns must return true.

    It is called once for each combination of its labels and classes, of which there may
    be 4,096. So it is trained on, counted and enforced like any built-in rule.

    Parameters
    ----------
    function : callable
        Takes one argument for each operand, and depends on nothing else.
    operands : list
        An operand as in :class:`Implies` arrives as a bool, and the name of one of
        several outputs as its class. A bare :class:`Column` arrives as its value, or
        None if that is missing; the function is then called for each distinct value.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Probabilities
    >>> odd = Predicate(lambda a, b, c: a ^ b ^ c, ["a", "b", "c"], form="linear")
    >>> odd(Probabilities([[1, 0, 0], [1, 1, 0]], ["a", "b", "c"]))
    tensor([[0.],
            [1.]])
    """

    function: Callable[..., Any]
    operands: list[object]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise ValueError(f"Predicate takes a function, got {self.function!r}.")
        self.operands = as_list(self.operands, self, "operands")

    def __eq__(self, other: object) -> bool:
        def key(rule: Predicate) -> object:
            return (
                rule.function,
                list(map(comparable, rule.operands)),
                rule.form,
                rule.name,
            )

        return isinstance(other, Predicate) and key(self) == key(other)

    def _title(self) -> str:
        called = getattr(self.function, "__name__", type(self.function).__name__)
        return self.name or f"Predicate({called}, {self.operands!r})"

    def _statements(self) -> Iterator[Statement]:
        yield Statement(self._title(), [])

    def _resolve(self, labels: LabelIndex) -> list[Statement]:
        options = [_options(operand, labels) for operand in self.operands]
        count = math.prod(map(len, options))
        if count > MAX_COMBINATIONS:
            raise ValueError(
                f"{self._title()} has {count:,} combinations of operands, more than "
                f"{MAX_COMBINATIONS:,}. Split it into smaller rules."
            )
        forbidden = []
        for combination in itertools.product(*options):
            arguments, nodes = zip(*combination, strict=True)
            if any(isinstance(argument, _ValueOf) for argument in arguments):
                nodes = (*nodes, _Fails(self.function, arguments))
            elif self.function(*arguments):
                continue
            forbidden.append(Gate("all", tuple(n for n in nodes if n is not None)))
        # The combinations exclude each other, so their sum is the chance of any.
        return [Statement(self._title(), [Inequality(tuple(forbidden), (), 0)])]


def _options(operand: object, labels: LabelIndex) -> list[tuple[object, Node | None]]:
    """List the arguments that an operand can give, each with the node that means it."""
    name = operand.name if isinstance(operand, Column) else operand
    if isinstance(name, str) and name in labels.outputs:
        return [(value, labels.column((name, value))) for value in labels.outputs[name]]
    if isinstance(operand, Column):
        return [(_ValueOf(operand.name), None)]
    node = resolve(operand, labels)
    return [(False, Gate("not", (node,))), (True, node)]


@dataclass(frozen=True)
class _ValueOf:
    """Stands among the arguments for the value that a row has in a column."""

    column: Hashable


@dataclass(frozen=True)
class _Fails(Condition):
    """The function is false for these labels, given the values of its columns."""

    function: Callable[..., object] = field(hash=False)
    arguments: tuple[object, ...]

    @property
    def columns(self) -> list[Hashable]:
        return [x.column for x in self.arguments if isinstance(x, _ValueOf)]

    def evaluate(self, context: Context) -> np.ndarray:
        places = [i for i, x in enumerate(self.arguments) if isinstance(x, _ValueOf)]
        rows, positions = distinct_rows(list(map(context.typed, self.columns)))
        arguments: list[Iterable[object]] = list(map(itertools.repeat, self.arguments))
        for place, values in zip(places, zip(*rows, strict=True), strict=False):
            arguments[place] = values
        passes = np.fromiter(map(bool, map(self.function, *arguments)), bool, len(rows))
        return ~passes[positions]
