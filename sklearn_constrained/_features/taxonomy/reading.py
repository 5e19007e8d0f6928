"""Recognise the form in which y names places in a taxonomy, and add what gold lacks."""

import itertools
from collections.abc import Hashable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.tables.raw_targets import (
    COLLECTIONS,
    is_mark,
    known_items,
)
from sklearn_constrained._features.taxonomy.hierarchy import Hierarchy
from sklearn_constrained._features.taxonomy.sources import is_empty, split_path
from sklearn_constrained._features.taxonomy.targets import (
    LeafTargets,
    NodeTargets,
    PathTargets,
    SetTargets,
)
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.missing import find_missing
from sklearn_constrained._utils.names import plain
from sklearn_constrained._utils.types import Codes


def in_taxonomy(targets: TableTargets, taxonomy: Taxonomy) -> TableTargets:
    """Take plain classes for nodes, and plain labels for leaves if they are just those."""
    if isinstance(targets, ClassTargets):
        for label in targets.class_names:
            taxonomy.locate(label, "y")
        return NodeTargets(
            classes=targets.classes, names=targets.names, taxonomy=taxonomy
        )
    parents = {parent for _, parent in taxonomy.edges}
    # Only a y of nothing but leaves is taken to lack ancestors, and not a typo.
    if (
        isinstance(targets, LabelTargets)
        and parents
        and set(targets.names) == set(taxonomy.nodes) - parents
    ):
        nodes = targets.names + [node for node in taxonomy.nodes if node in parents]
        return LeafTargets(**asdict(targets), taxonomy=replace(taxonomy, nodes=nodes))
    return targets


def with_ancestors(codes: Codes, targets: TableTargets, rules: Rules) -> Codes:
    """Add the ancestors that gold lacks, since no prediction can be without them."""
    taxonomy = Taxonomy.of(rules) if isinstance(targets, LabelTargets) else None
    if taxonomy is None or not taxonomy.edges:
        return codes
    return Hierarchy(taxonomy.edges).close(codes, targets.labels.keys)


def is_table_of_labels(y: object, missing_label: Hashable = None) -> bool:
    """Tell 0/1 columns from a column for each level of a taxonomy."""
    if sparse.issparse(y):
        return True
    if len(getattr(y, "shape", ())) != 2:
        return False
    values = np.asarray(y)
    if values.dtype.kind not in "biuf":
        return all(
            x in (0, 1, missing_label) for x in set(values[~find_missing(values)].flat)
        )
    return bool(
        ((abs(values) <= 1) | is_mark(values, missing_label) | (values != values)).all()
    )


def paths_or_sets(
    y: Any, taxonomy: Taxonomy, missing_label: Hashable
) -> TableTargets | None:
    """Recognise paths, levels and sets of labels. None leaves y to the plain forms."""
    is_table = len(getattr(y, "shape", ())) == 2
    if is_table_of_labels(y, missing_label) or (is_table and y.shape[1] == 1):
        return None
    items = list(itertools.compress(*known_items(y, missing_label)))
    if not items or not all(isinstance(item, COLLECTIONS) for item in items):
        return None
    steps = [cell for item in items for cell in item]
    has_sets = any(isinstance(x, set | frozenset) for x in items)
    are_sets = has_sets or any(isinstance(cell, COLLECTIONS) for cell in steps)
    if not are_sets and is_table_of_labels(np.array(items, object), missing_label):
        return None
    as_lists = not isinstance(items[0], tuple | set | frozenset)
    paths = () if are_sets else dict.fromkeys(split_path(item, "") for item in items)
    if paths and None not in map(taxonomy.find, paths):
        filler = next((cell for cell in steps if is_empty(cell)), None)
        return PathTargets(
            taxonomy=taxonomy,
            classes=object_array(sorted(paths, key=repr)),
            n_levels=len(items[0]) if is_table else None,
            filler="" if isinstance(filler, str) else None,
            as_lists=as_lists,
        )
    if is_table:
        return None
    marks = taxonomy.marks(items, "y")
    names = list(taxonomy.nodes)
    root = taxonomy.root
    as_written = {tuple(x) if isinstance(x, COLLECTIONS) else x for x in steps}
    for cell in sorted(as_written, key=repr):
        node = taxonomy.find(cell)
        if node is not None:
            names[node] = (
                split_path(cell, "") if isinstance(cell, tuple) else plain(cell)
            )
    root = None if root is None or marks[:, [root]].nnz else root
    lacking = (taxonomy.closed(marks) > marks).indices
    return SetTargets(
        taxonomy=taxonomy,
        names=names,
        with_ancestors=bool((lacking == root).all()),
        as_lists=as_lists,
        unnamed_root=root,
    )
