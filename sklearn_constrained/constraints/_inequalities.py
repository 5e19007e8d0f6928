"""The one form that all logic rules share: sum(left) - sum(right) <= bound.

Counting violations, both soft forms and constrained inference all read this form.
"""

import itertools
import os
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ._labels import LabelIndex
from ._operands import Gate, Node, probability, resolve
from ._probabilities import TINY, Probabilities
from ._protocol import BoundRule, BuiltInRule, Constraint, Setting

FORMS = ("log", "linear")
EXP = dict(eps=0.01, right="sum", left_grad=1.0, square=0, gold=0, sem=0, hold=0)


class Inequality(NamedTuple):
    left: tuple[Any, ...]
    right: tuple[Any, ...]
    bound: int


class Statement(NamedTuple):
    """One constraint, with one multiplier: all of its inequalities must hold."""

    name: str
    inequalities: list[Inequality]


def check_form(rule: Any) -> None:
    if rule.form not in FORMS:
        raise ValueError(
            f"The form of {type(rule).__name__} must be one of {FORMS}, got {rule.form!r}."
        )


@dataclass(repr=False)
class LogicRule(BuiltInRule, Constraint):
    """A rule about the labels of one sample, word or arc."""

    form: str = field(default="log", kw_only=True)

    def __post_init__(self) -> None:
        check_form(self)

    @abstractmethod
    def _statements(self) -> Iterator[Statement]:
        """Yield the constraints, over the user's own operands."""

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        """The name of each constraint of this rule."""
        return [statement.name for statement in self._statements()]

    def _resolve(self, labels: LabelIndex) -> list[Statement]:
        def look_up(operands: tuple[Any, ...]) -> tuple[Node, ...]:
            return tuple(dict.fromkeys(resolve(operand, labels) for operand in operands))

        return [
            Statement(name, [Inequality(look_up(a), look_up(b), c) for a, b, c in parts])
            for name, parts in self._statements()
        ]

    def _bind(self, setting: Setting) -> BoundRule:
        return BoundLogic(self._resolve(setting.labels), setting.labels, self.form)


class _Side:
    """One side of all inequalities."""

    def __init__(self, groups: list[tuple[Node, ...]], n_labels: int, upper: bool) -> None:
        self.upper = upper
        nodes = [node for group in groups for node in group]
        self.gates = list(dict.fromkeys(n for n in nodes if isinstance(n, Gate)))
        rows: dict[Node, int] = {gate: n_labels + i for i, gate in enumerate(self.gates)}
        self.rows = torch.tensor([rows.get(node, node) for node in nodes], dtype=torch.long)
        sizes = [len(group) for group in groups]
        self.offsets = torch.tensor([0, *itertools.accumulate(sizes[:-1])])
        self.is_single = set(sizes) == {1}

    def total(self, table: Tensor, p: Probabilities, mode: str = "sum") -> Tensor:
        """Reduce each group of rows of `table[label, instance]`."""
        if self.gates:
            values = [probability(gate, p, upper=self.upper) for gate in self.gates]
            table = torch.cat([table, torch.stack(values).flatten(1)])
        rows = self.rows.to(table.device)
        if self.is_single:
            return table.index_select(0, rows)
        return embedding_bag(rows, table, self.offsets.to(table.device), mode=mode)


class BoundLogic(BoundRule):
    """Any number of logic constraints, evaluated in a few tensor operations."""

    def __init__(self, statements: list[Statement], labels: LabelIndex, form: str) -> None:
        self.names = [statement.name for statement in statements]
        self.statements, self.form = statements, form
        # A statement's first inequality has its own position; any second one follows.
        seconds = [i for i, s in enumerate(statements) if len(s.inequalities) == 2]
        parts = [statement.inequalities[0] for statement in statements]
        parts += [statements[i].inequalities[1] for i in seconds]
        self._seconds = torch.tensor(seconds, dtype=torch.long)
        self._left = _Side([part.left for part in parts], len(labels), upper=False)
        self._right = _Side([part.right for part in parts], len(labels), upper=True)
        self._multi = torch.tensor([[len(part.right) > 1] for part in parts])
        self._bounds = torch.tensor([[float(part.bound)] for part in parts])

    def values(self, p: Probabilities) -> Tensor:
        table, shape = self._table(p)
        tl = tr = table
        if EXP["gold"] and not p.hard and p.targets is not None:
            g = p.targets.T
            tl = torch.where(g == 1, table.detach(), table); tr = torch.where(g == 0, table.detach(), table)
        left, right = self._left.total(tl, p), self._right.total(tr, p)
        bounds = self._bounds.to(table)
        if not p.hard:
            if EXP["right"] != "sum" and not self._right.is_single:
                top = self._right.total(table, p, "max")
                if EXP["right"] == "st":
                    top = right * (top / (right + 1e-20)).detach()
                right = top if EXP["right"] == "max" else torch.where((top < 0.5) & (left - bounds > 0.5), top, right)
            if EXP["hold"] and not self._right.is_single:
                left = torch.where(right > self._right.total(table, p, "max") * 0 + 1e9, left, torch.where(self._multi, left.detach(), left))
            if EXP["left_grad"] != 1:
                left = torch.where(bounds > 0, left, EXP["left_grad"] * left + (1 - EXP["left_grad"]) * left.detach())
        if p.hard or self.form == "linear":
            values = left - right - bounds
        else:
            left = left + ((-bounds).clamp(min=0) + EXP["eps"])
            values = left.log() - (right + (bounds.clamp(min=0) + EXP["eps"])).log()
        if not p.hard and EXP["sem"]:
            t = table.clamp(1e-7, 1 - 1e-6); ln = (-t).log1p()
            none_r = self._right.total(ln, p).exp(); none_l = self._left.total(ln, p)
            odds = self._left.total(t / (1 - t), p)
            prem = torch.where(bounds < 0, 1, 1 - none_l.exp())
            sem = torch.where(bounds > 0, -(none_l + odds.log1p()), -(1 - prem * none_r + 1e-6).log())
            values = sem + (values.relu() * EXP["sem"] if EXP["sem"] > .01 else 0)
        if not p.hard and EXP["square"]:
            values = values.relu() ** 2 / (values.relu() + EXP["square"])
        return self._per_statement(values, shape)

    def applies(self, p: Probabilities) -> Tensor:
        """An inequality applies where its left side is in play, or it has none."""
        table, shape = self._table(p)
        left, bounds = self._left.total(table, p), self._bounds.to(table)
        return self._per_statement(((left > 0) | (bounds < 0)).to(table), shape)

    @staticmethod
    def _table(p: Probabilities) -> tuple[Tensor, torch.Size]:
        # With labels first, selecting them moves whole rows, forward and backward.
        values = p._select("p", slice(None))
        return values.flatten(0, -2).T.contiguous(), values.shape[:-1]

    def _per_statement(self, values: Tensor, shape: torch.Size) -> Tensor:
        if len(self._seconds):
            owners = self._seconds.to(values.device)
            values, seconds = values[: len(self.names)], values[len(self.names) :]
            values = values.index_copy(0, owners, values[owners].maximum(seconds))
        return values.T.unflatten(0, shape)
