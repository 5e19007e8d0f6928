"""Facts about the input of each sample, or of each word."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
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
    holds_objects,
    refuse_misspelling,
    refuse_other_spelling,
)
from sklearn_constrained._utils.names import UnknownLabelError, abridged, tidy


class Condition(ABC):
    """A test of the input, which rules use as they use a label."""

    # Whether it looks words up in a list of names.
    is_lookup = False

    @property
    def columns(self) -> list[Hashable]:
        """The columns that it reads."""
        fields = vars(self)
        return [fields[x] for x in ("column", "other") if x in fields]

    @abstractmethod
    def evaluate(self, context: Context) -> np.ndarray:
        """Mark where it holds. `Context.passes` calls this, and remembers the answer."""

    def check(self, context: Context) -> None:
        """Raise if a whole data set shows that the condition is a mistake."""
        context.passes(self)

    def refuse_idle(self, columns: Columns) -> None:  # noqa: B027
        """Raise if the training data show that it could never hold."""


def refuse_scaled(names: Iterable[Hashable], context: Context, advice: str) -> None:
    """Raise for a column that has been scaled. `advice` ends the message."""
    for name in names:
        marks = scaling_of(context.typed(name).values)
        if marks:
            raise ValueError(
                f"The column {name!r} has {marks}, so it has been scaled{advice}"
            )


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
        name = self.column
        column = context.typed(name)
        if not context.columns.holds_running_text(name):
            refuse_other_spelling(name, column, self.options)
        return compare(name, column, self.operator, self.options)

    def _refuse_name_of_column(self, context: Context) -> None:
        """Raise for a word without quotes that could be meant as a column."""
        name = self.column
        (word,) = self.options
        if word not in context or word == name:
            return
        advice = f'Write `{word}` for the column, or "{word}" for the text.'
        if not isinstance(name, str):
            advice = f"A number on the left is the position of a column, so put {word} first."
        elif holds_objects(context.typed(name)):
            # Text could not be compared with a column of another type.
            with suppress(UnknownLabelError):
                if not holds_objects(context.typed(word)):
                    return
        raise ValueError(
            f"In {name} {self.operator} {word}, the word {word} is also the name of "
            f"a column. {advice}"
        )

    def check(self, context: Context) -> None:
        holds = context.passes(self)
        column = context.typed(self.column)
        if holds_objects(column) and context.columns.are_fields:
            self._check_words(column)
        else:
            self._check_units(column, holds)

    def refuse_idle(self, columns: Columns) -> None:
        name = self.column
        if self.operator not in ORDERINGS and not columns.holds_running_text(name):
            refuse_misspelling(name, columns.typed(name), self.options)

    def _check_words(self, column: TypedColumn) -> None:
        """Raise for a value that no single word can equal."""
        words = _texts_among(column.distinct[0])
        texts = _texts_among(self.options)
        phrases = [x for x in texts if " " in x]
        # Some languages have words with spaces in them.
        if phrases and not any(" " in x for x in words):
            raise ValueError(
                f"A rule compares the field {self.column!r} with {min(phrases)!r}, but it "
                "sees one word at a time. Mark such names in a field of their own."
            )
        if not texts & words:
            refuse_other_spelling(self.column, column, self.options)

    def _check_units(self, column: TypedColumn, holds: np.ndarray) -> None:
        """Raise if the column has been scaled, and the comparison tells no rows apart."""
        marks = scaling_of(column.values)
        if not marks:
            return
        is_present = ~column.is_missing
        if self.operator in ORDERINGS:
            (number,) = self.options
            values = column.values[is_present]
            is_idle = not values.min() <= number <= values.max()
        else:
            is_idle = len(np.unique(holds[is_present])) == 1
        if is_idle:
            raise ValueError(
                f"The column {self.column!r} has {marks}, so it has been scaled, and a "
                f"comparison with {abridged(sorted(self.options))} says the same of every "
                "row. Give the rule the raw column: pass the scaler as the estimator's "
                "preprocessor, and not in front of it. Or put ConstrainedClassifier around the "
                "whole Pipeline."
            )


def _texts_among(values: Iterable[object]) -> set[str]:
    return {tidy(x) for x in values if isinstance(x, str)}


@dataclass(frozen=True)
class ColumnsCompared(Condition):
    """One column against another."""

    column: Hashable
    operator: str
    other: Hashable

    def evaluate(self, context: Context) -> np.ndarray:
        left, right = map(context.typed, self.columns)
        try:
            return compare_columns(left, right, self.operator)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The columns {self.column!r} and {self.other!r} cannot be compared: {error}."
            ) from None

    def check(self, context: Context) -> None:
        context.passes(self)
        advice = ", and cannot be compared with another. Give the rule the raw columns."
        refuse_scaled(self.columns, context, advice)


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
        has_missing = column.is_missing.any()
        if has_missing or not column.holds_numbers:
            example = None if has_missing else column.values.flat[0]
            raise ValueError(
                f"SpanBoundaries needs booleans or 0 and 1 in the field {self.column!r}, "
                f"but it holds {example!r}."
            )
        return column.values != 0
