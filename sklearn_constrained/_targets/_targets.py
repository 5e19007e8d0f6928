"""Translate between the classifier's y, in any of its forms, and codes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._utils import is_missing, object_array, plain
from ..constraints import LabelIndex, is_empty, split_path
from . import _class_targets as plain_targets
from ._class_targets import RawTargets
from ._taxonomy import Taxonomy

_COLLECTIONS = set | frozenset | list | tuple | np.ndarray


class Targets:
    """`schema` is plain data. Its "kind" is "single", "multioutput" or "multilabel".

    Under a taxonomy it also has a "form". With "labels" and "paths", each class is a
    node and implies its ancestors. With "sets" and "columns", the labels are the nodes.
    """

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema, self.kind, self.form = schema, schema["kind"], schema.get("form")

    @classmethod
    def learn(
        cls, y: Any, label_names: Any, missing_label: Any, constraints: Any
    ) -> "Targets":
        taxonomy = Taxonomy.of(constraints)
        if taxonomy and (schema := _learn_collections(y, taxonomy, missing_label)):
            return cls(schema | {"taxonomy": taxonomy.state()})
        raw = RawTargets.read(y, missing_label)
        schema = plain_targets.learn_targets(raw, label_names, missing_label)
        if taxonomy and schema["kind"] == "single":
            for label in schema["classes"][0].tolist():
                taxonomy.locate(label, "y")
            schema |= {"form": "labels", "taxonomy": taxonomy.state()}
        elif taxonomy and schema["kind"] == "multilabel":
            names, parents = schema["names"], {parent for _, parent in taxonomy.edges}
            # Only a y of nothing but leaves is taken to lack ancestors, and not a typo.
            if parents and set(names) == set(taxonomy.nodes) - parents:
                nodes = names + [node for node in taxonomy.nodes if node in parents]
                schema |= {
                    "form": "columns",
                    "taxonomy": taxonomy.state() | {"nodes": nodes},
                }
        return cls(schema)

    @cached_property
    def labels(self) -> LabelIndex:
        return plain_targets.label_index(self.schema)

    @cached_property
    def taxonomy(self) -> Taxonomy:
        return Taxonomy(**self.schema["taxonomy"])

    @property
    def classes(self) -> Any:
        if self.kind == "multilabel":
            return np.arange(len(self.schema["names"]))
        return (
            self.schema["classes"][0]
            if self.kind == "single"
            else self.schema["classes"]
        )

    @cached_property
    def members(self) -> sparse.csr_array | None:
        """Mark the nodes of each class, if classes are places in a taxonomy."""
        if self.form not in ("labels", "paths"):
            return None
        return self.taxonomy.closed(
            self.taxonomy.marks(self.classes, "classes_")
        ).astype(np.float32)

    def encode(self, y: Any, missing_label: Any, *, unseen: int | None) -> Any:
        """Return class positions or 0/1 labels, with -1 for unknown entries.

        A class that training lacked becomes `unseen`; None makes it an error.
        """
        if self.form in ("paths", "sets"):
            items, is_known = _items(y, missing_label)
            if self.form == "paths":
                return self._encode_paths(items, is_known, unseen)
            marks = self.taxonomy.marks(
                [x if own else () for x, own in zip(items, is_known, strict=True)], "y"
            )
            codes = self.taxonomy.closed(marks).toarray().astype(np.int8)
            codes[~is_known] = -1
            return codes
        codes = plain_targets.encode_targets(
            RawTargets.read(y, missing_label), self.schema, unseen=unseen
        )
        if self.form != "columns":
            return codes
        codes = codes.toarray() if sparse.issparse(codes) else codes
        ancestry = self.taxonomy.ancestry[: codes.shape[1]]
        return np.where(
            (codes == 1) @ ancestry, 1, -((codes < 0) @ ancestry).view(np.int8)
        ).astype(np.int8)

    def _encode_paths(
        self, items: list[Any], is_known: np.ndarray, unseen: int | None
    ) -> np.ndarray:
        position = {self.taxonomy.find(path): i for i, path in enumerate(self.classes)}
        codes = np.full(len(items), -1)
        for row in np.flatnonzero(is_known):
            code = position.get(self.taxonomy.locate(items[row], f"y[{row}]"), unseen)
            if code is None:
                raise ValueError(
                    f"y[{row}] is {items[row]!r}, which is not among the classes."
                )
            codes[row] = code
        return codes

    def decode(self, codes: np.ndarray) -> Any:
        """Return codes in the form of the y of the fit."""
        if self.form == "paths":
            paths, width = self.classes[codes], self.schema["n_levels"]
            if width is None:
                return (
                    object_array(list(map(list, paths)))
                    if self.schema["as_lists"]
                    else paths
                )
            rows = [
                [*path, *[self.schema["filler"]] * (width - len(path))]
                for path in self.classes
            ]
            return np.array(rows, object)[codes]
        if self.form == "sets":
            marks, names = sparse.csr_array(codes == 1), self.schema["spellings"]
            marks = (
                marks
                if self.schema["with_ancestors"]
                else self.taxonomy.most_specific(marks)
            )
            make = list if self.schema["as_lists"] else set
            sets = np.split(marks.sorted_indices().indices, marks.indptr[1:-1])
            return object_array([make(names[node] for node in own) for own in sets])
        if self.form == "columns":
            codes = codes[:, : len(self.schema["names"])]
        values = plain_targets.decode_targets(codes, self.schema)
        return sparse.csr_array(values) if self.schema.get("sparse") else values

    def join(self, chunks: list[Any]) -> Any:
        if self.schema.get("sparse"):
            return sparse.vstack(chunks, "csr")
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def by_output(self, values: np.ndarray) -> Any:
        """Lay out a value for each class or label as `predict_proba` does."""
        if self.kind == "multioutput":
            return [values[:, span] for span in self.labels.spans.values()]
        return values[:, : len(self.classes)]

    def thresholds(self, threshold: Any) -> float | np.ndarray:
        """Check a `threshold` that differs by label, and return one for each."""
        if np.isscalar(threshold):
            return threshold  # type: ignore[return-value]
        if self.kind != "multilabel":
            raise ValueError("threshold can differ by label only for a multilabel y.")
        if isinstance(threshold, Mapping) or hasattr(threshold, "keys"):
            values = np.full(len(self.labels), 0.5)
            for label, value in threshold.items():
                values[self.labels.column(plain(label))] = value
        else:
            values = np.array(threshold, float)
        if (
            values.shape != (len(self.labels),)
            or not ((values > 0) & (values < 1)).all()
        ):
            raise ValueError(
                f"threshold must give each of the {len(self.labels)} labels a value "
                "between 0 and 1."
            )
        return values


def _items(y: Any, missing_label: Any) -> tuple[list[Any], np.ndarray]:
    """List the rows of y, and tell which are no mark for a missing label."""
    items = np.asarray(y, object).tolist() if hasattr(y, "shape") else list(y)

    def is_mark(item: Any) -> bool:
        if isinstance(item, _COLLECTIONS):
            return len(item) > 0 and all(map(is_mark, item))
        if missing_label is None or is_missing(item):
            return missing_label is not None and is_missing(missing_label)
        return item == missing_label

    return items, ~np.array(list(map(is_mark, items)), bool)


def _learn_collections(
    y: Any, taxonomy: Taxonomy, missing_label: Any
) -> dict[str, Any] | None:
    """Recognise paths, levels and sets of labels. None leaves y to the plain forms."""
    is_table = len(getattr(y, "shape", ())) == 2
    if sparse.issparse(y) or (is_table and np.asarray(y).dtype.kind in "biuf"):
        return None
    items, is_known = _items(y, missing_label)
    items = [item for item, own in zip(items, is_known, strict=True) if own]
    if not items or not all(isinstance(item, _COLLECTIONS) for item in items):
        return None
    has_sets = any(isinstance(item, set | frozenset) for item in items)
    cells = {cell for item in items for cell in item if not is_empty(cell)}
    is_even = not has_sets and len(set(map(len, items))) == 1
    if is_even and (
        cells <= {0, 1, missing_label} or (is_table and len(items[0]) == 1)
    ):
        return None
    paths = (
        [] if has_sets else list(dict.fromkeys(split_path(item, "") for item in items))
    )
    as_lists = not isinstance(items[0], tuple | set | frozenset)
    if paths and None not in map(taxonomy.find, paths):
        fillers = [cell for item in items for cell in item if is_empty(cell)]
        if is_table and not fillers and cells == set(taxonomy.nodes):
            return None
        return {
            "kind": "single",
            "form": "paths",
            "names": [None],
            "classes": [object_array(sorted(paths, key=repr))],
            "n_levels": len(items[0]) if is_table else None,
            "filler": "" if fillers and isinstance(fillers[0], str) else None,
            "as_lists": as_lists,
        }
    if is_table:
        return None
    marks, spellings = taxonomy.marks(items, "y"), list(taxonomy.nodes)
    for cell in sorted(cells, key=repr):
        if (node := taxonomy.find(cell)) is not None:
            spellings[node] = plain(cell)
    return {
        "kind": "multilabel",
        "form": "sets",
        "names": taxonomy.nodes,
        "spellings": spellings,
        "with_ancestors": taxonomy.closed(marks).nnz == marks.nnz,
        "as_lists": as_lists,
    }
