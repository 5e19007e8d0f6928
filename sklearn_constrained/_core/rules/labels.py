"""Where each label lies on the last axis of the probabilities."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from sklearn_constrained._utils.names import UnknownLabelError, plain, tidy, unknown


class LabelIndex:
    """The labels of all outputs, side by side.

    `outputs` maps the name of each output to its labels; a lone output is named None.
    With `exclusive`, exactly one label of each output holds. `schemes` names the span
    scheme of each output whose tags were seen in sentences, and `padding` the labels that no
    word has.
    """

    def __init__(
        self,
        outputs: Mapping[Hashable, Iterable[Hashable]],
        *,
        exclusive: bool,
        schemes: Mapping[Hashable, str | None] | None = None,
        padding: Collection[Hashable] = (),
    ) -> None:
        self.schemes = schemes or {}
        self.padding = padding
        self.outputs = {
            name: list(map(plain, labels)) for name, labels in outputs.items()
        }
        self.exclusive = exclusive
        # The columns from the lowest grade to the highest, if the classes are ordered.
        self.order: list[int] = []
        self.spans: dict[Hashable, slice] = {}
        keys: list[Hashable] = []
        columns: dict[Hashable, int] = {}
        outputs_of: dict[Hashable, list[Hashable]] = {}
        for name, labels in self.outputs.items():
            start = len(keys)
            self.spans[name] = slice(start, start + len(labels))
            for label in labels:
                if (name, label) in columns:
                    raise ValueError(f"The label {label!r} occurs twice.")
                columns[name, label] = len(keys)
                outputs_of.setdefault(label, []).append(name)
                keys.append(label if len(outputs) == 1 else (name, label))
        for label, names in outputs_of.items():
            if len(names) == 1:
                columns[label] = columns[names[0], label]
        self.keys = keys
        self._columns = columns
        self._outputs_of = outputs_of

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def tidy_columns(self) -> dict[Hashable, int]:
        """Map each key, whatever its Unicode form and the spaces round it, to its column."""
        return {tidy(key): i for i, key in enumerate(self.keys)}

    def column(self, key: object) -> int:
        """Locate a label, or an (output, label) pair."""
        try:
            return self._columns[key]
        except KeyError:
            pass
        except TypeError:
            raise UnknownLabelError(
                f"{key!r} is no label. Index by a label or a list of labels; "
                "`p.tensor` can be indexed by position."
            ) from None
        for known in self.keys:
            if isinstance(key, str) and tidy(known) == tidy(key):
                return self._columns[known]
        if key in self._outputs_of:
            pairs = " or ".join(repr((name, key)) for name in self._outputs_of[key])
            raise UnknownLabelError(f"Several outputs have {key!r}. Write {pairs}.")
        raise unknown("label", key, self.keys)

    def locate(self, key: Any) -> int | list[int]:
        """Locate a label, a list of labels, or either behind the name of an output."""
        if _is_list(key):
            return list(
                map(self.column, key.tolist() if hasattr(key, "tolist") else key)
            )
        if isinstance(key, tuple) and len(key) == 2 and _is_list(key[1]):
            return [self.column((key[0], label)) for label in key[1]]
        return self.column(key)

    def columns_of_output(self, key: object) -> list[int]:
        """Locate the labels of the output that has this name, unless a label has it too."""
        is_output = isinstance(key, str) and key in self.spans
        if not is_output or key in self._outputs_of:
            return []
        return list(range(len(self))[self.spans[key]])

    def output_of(self, column: int) -> Hashable:
        return next(name for name, span in self.spans.items() if column < span.stop)

    def are_exclusive(self, columns: Sequence[object]) -> bool:
        """Tell whether these are classes of one output, so that at most one holds."""
        outputs = {self.output_of(x) if isinstance(x, int) else ... for x in columns}
        return self.exclusive and len(outputs) == 1 and ... not in outputs


def _is_list(key: object) -> bool:
    return isinstance(key, list | range) or getattr(key, "ndim", 0) > 0
