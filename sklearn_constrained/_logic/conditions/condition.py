"""Facts about the input of each sample, or of each word."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._data.tables.other_scale import scaling_of
from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._logic.conditions.comparing import (
    ORDERINGS,
    compare,
    compare_columns,
    refuse_misspelling,
    refuse_other_spelling,
)
from sklearn_constrained._utils.names import UnknownLabelError, abridged, tidy


class Condition(ABC):
    # Whether it looks words up in a list of names.
    is_lookup = False

    @property
    def columns(self) -> list[Hashable]:
        """The columns that it reads."""
        return [vars(self)[x] for x in ("column", "other") if x in vars(self)]

    @abstractmethod
    def evaluate(self, context: Context) -> np.ndarray:
        """Mark where it holds. `Context.passes` calls this, and remembers the answer."""

    def check(self, context: Context) -> None:
        """Raise if all of a data set shows that it is not what its author meant."""
        context.passes(self)

    def refuse_idle(self, columns: Columns) -> None:  # noqa: B027
        """Raise if the training data show that it could never hold."""


@dataclass(frozen=True)
class Compared(Condition):
    """A column against one value, or for `in` and `not in` against several."""

    column: Hashable
    operator: str
    options: frozenset[Any]
    is_bare_word: bool = False

    def evaluate(self, context: Context) -> np.ndarray:
        if self.is_bare_word:
            self._refuse_name_of_column(context)
        column = context.typed(self.column)
        if not context.columns.holds_running_text(self.column):
            refuse_other_spelling(self.column, column, self.options)
        return compare(self.column, column, self.operator, self.options)

    def _refuse_name_of_column(self, context: Context) -> None:
        (word,) = self.options
        if word not in context or word == self.column:
            return
        advice = f'Write `{word}` for the column, or "{word}" for the text.'
        if not isinstance(self.column, str):
            advice = f"A number on the left is the position of a column, so put {word} first."
        elif context.typed(self.column).values.dtype == object:
            # Text could not be compared with a column of another type.
            with suppress(UnknownLabelError):
                if context.typed(word).values.dtype != object:
                    return
        raise ValueError(
            f"In {self.column} {self.operator} {word}, the word {word} is also the name of "
            f"a column. {advice}"
        )

    def check(self, context: Context) -> None:
        holds = context.passes(self)
        column = context.typed(self.column)
        if column.values.dtype == object and context.columns.are_fields:
            self._check_words(column)
        elif marks := scaling_of(column.values):
            self._check_units(column, holds, marks)

    def refuse_idle(self, columns: Columns) -> None:
        if self.operator not in ORDERINGS and not columns.holds_running_text(
            self.column
        ):
            refuse_misspelling(self.column, columns.typed(self.column), self.options)

    def _check_words(self, column: TypedColumn) -> None:
        words = {tidy(x) for x in column.distinct[0] if isinstance(x, str)}
        texts = {tidy(x) for x in self.options if isinstance(x, str)}
        # Some languages have words with spaces in them.
        if (long := [x for x in texts if " " in x]) and not any(
            " " in x for x in words
        ):
            raise ValueError(
                f"A rule compares the field {self.column!r} with {min(long)!r}, but it sees "
                "one word at a time. Mark such names in a field of their own."
            )
        if not texts & words:
            refuse_other_spelling(self.column, column, self.options)

    def _check_units(self, column: TypedColumn, holds: np.ndarray, marks: str) -> None:
        """A number in the raw column's units lies outside of the scaled one, or between."""
        values = np.unique(column.values[~column.is_missing])
        if self.operator in ("<", "<=", ">", ">="):
            (number,) = self.options
            is_idle = not values[0] <= number <= values[-1]
        else:
            is_idle = len(set(holds[~column.is_missing].tolist())) == 1
        if is_idle:
            raise ValueError(
                f"The column {self.column!r} has {marks}, so it has been scaled, and a "
                f"comparison with {abridged(sorted(self.options))} says the same of every "
                "row. Give the rule the raw column: pass the scaler as the estimator's "
                "preprocessor, and not in front of it. Or put ConstrainedClassifier around the "
                "whole Pipeline."
            )


@dataclass(frozen=True)
class ColumnsCompared(Condition):
    column: Hashable
    operator: str
    other: Hashable

    def evaluate(self, context: Context) -> np.ndarray:
        names = self.column, self.other
        left, right = map(context.typed, names)
        return compare_columns(names, left, right, self.operator)

    def check(self, context: Context) -> None:
        context.passes(self)
        for name in (self.column, self.other):
            if marks := scaling_of(context.typed(name).values):
                raise ValueError(
                    f"The column {name!r} has {marks}, so it has been scaled, and cannot be "
                    "compared with another. Give the rule the raw columns."
                )


@dataclass(frozen=True)
class Missing(Condition):
    column: Hashable
    operator = "is missing"

    def evaluate(self, context: Context) -> np.ndarray:
        return context.typed(self.column).is_missing


@dataclass(frozen=True)
class Flag(Condition):
    """A field that holds booleans."""

    column: Hashable

    def evaluate(self, context: Context) -> np.ndarray:
        column = context.typed(self.column)
        if column.is_missing.any() or not column.holds_numbers:
            example = None if column.is_missing.any() else column.values.flat[0]
            raise ValueError(
                f"SpanBoundaries needs booleans or 0 and 1 in the field {self.column!r}, "
                f"but it holds {example!r}."
            )
        return column.values != 0
