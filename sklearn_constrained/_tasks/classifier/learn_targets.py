"""Decide what kind of task a classifier's y poses."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.tables.raw_targets import (
    RawTargets,
    is_mark,
)
from sklearn_constrained._data.typed_column import as_text, folded
from sklearn_constrained._features.taxonomy.reading import (
    in_taxonomy,
    paths_or_sets,
    with_ancestors,
)
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.class_targets import (
    ClassTargets,
    SeveralClassTargets,
)
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.names import names_by_number, plain
from sklearn_constrained._utils.types import Codes


def learn_targets(
    y: object, label_names: object, missing_label: Hashable, rules: Rules
) -> TableTargets:
    taxonomy = Taxonomy.of(rules)
    targets = taxonomy and paths_or_sets(y, taxonomy, missing_label)
    if targets:
        return targets
    raw = RawTargets.read(y, missing_label)
    if raw.values.ndim == 1:
        classes, names = _named_classes(raw.known(), label_names, missing_label)
        targets = ClassTargets(classes=classes, names=names).ordered_like(y)
    else:
        targets = _columns(raw, label_names, missing_label)
    if rules and label_names is None:
        refuse_other_spellings(targets)
    return in_taxonomy(targets, taxonomy) if taxonomy else targets


def refuse_other_spellings(targets: TableTargets) -> None:
    """Raise for two classes that read the same, since a rule on one would miss the other."""
    for classes in targets.labels.outputs.values() if targets.labels.exclusive else ():
        spellings: dict[str, Hashable] = {}
        for label in classes:
            words = folded(as_text(label)).replace("_", " ").split()
            first = spellings.setdefault(" ".join(words), label)
            if first != label:
                raise ValueError(
                    f"y has the classes {first!r} and {label!r}, and a rule on one would miss "
                    "the other. Use one spelling. If they differ, list all in label_names."
                )


def completed(codes: Codes, targets: TableTargets, rules: Rules) -> Codes:
    """Add to gold the labels that guaranteed rules leave no way to do without."""
    return with_ancestors(codes, targets, rules)


def _named_classes(
    known: np.ndarray, declared: Any, missing_label: Hashable
) -> tuple[np.ndarray, list[Hashable] | None]:
    """Return the classes as y spells them, and their names if y only numbers them."""
    if declared is None:
        return _classes(known, None, "y"), None
    found = set(known.tolist())
    if isinstance(declared, Mapping):
        by_number = names_by_number(declared)
        if found <= set(by_number):
            in_order = [by_number[i] for i in sorted(by_number)]
            return _classes(known, by_number, "y"), in_order
        declared = by_number.values()
    names = [
        plain(x) for x in declared if not is_mark(object_array([x]), missing_label)[0]
    ]
    classes = _classes(known, names, "y")
    are_numbers = known.dtype.kind in "iu" and found <= set(range(len(names)))
    if found <= set(names) or not are_numbers:
        return classes, None
    if names != classes.tolist():
        raise ValueError(
            "y numbers the classes, and label_names is not sorted. The numbers may count in "
            "its order, or in sorted order as scikit-learn's ensembles and cross_val_predict "
            "do. Sort label_names, or give a dict from each number to its name."
        )
    return np.arange(len(names)), names


def _columns(
    raw: RawTargets, label_names: Any, missing_label: Hashable
) -> TableTargets:
    """Return the targets of a y with several columns: 0/1 labels, or a class in each."""
    n_columns = raw.values.shape[1]
    is_sparse = sparse.issparse(raw.values)
    own_names = raw.names or []
    names = own_names or list(range(n_columns))
    if label_names is not None:
        names = list(map(plain, label_names))
        given = set(own_names)
        if len(names) != n_columns:
            raise ValueError(
                f"label_names has {len(names)} names, but y has {n_columns} columns."
            )
        if given == set(names) or any(isinstance(x, str) and x in given for x in names):
            raw = raw.in_order(names, is_named=False)
    known = raw.values.data if is_sparse else raw.known()
    if not (len(known) or is_sparse) and label_names is None:
        raise ValueError("y has no known label. To do without, give label_names.")
    declared = label_names if isinstance(label_names, Mapping) else {}
    if is_sparse or (known.dtype.kind in "biuf" and not declared):
        if is_sparse or ((known == 0) | (known == 1)).all():
            return LabelTargets(
                names=names,
                columns=raw.names,
                dtype=known.dtype.str,
                is_sparse=is_sparse,
            )
        if missing_label is None and set(np.unique(known)) == {-1, 0, 1}:
            raise ValueError(
                "y holds -1, 0 and 1. If -1 marks unknown labels, set missing_label=-1. If it "
                "is a class, give label_names as a dict from each output to its classes."
            )
    classes = [
        _classes(raw.known(i), declared.get(name), f"Column {name!r} of y")
        for i, name in enumerate(names)
    ]
    return SeveralClassTargets(names=names, columns=raw.names, classes=classes)


def _classes(known: np.ndarray, declared: Any, subject: str) -> np.ndarray:
    """Return the sorted classes, or raise if the `known` entries cannot be any."""
    if not len(known):
        if declared is None:
            raise ValueError(
                f"{subject} has no known label. To do without, list its classes in label_names."
            )
        known = np.asarray(list(declared))
    if known.dtype == object and len({isinstance(v, str) for v in known}) > 1:
        stranger = next(v for v in known if not isinstance(v, str))
        raise ValueError(
            f"{subject} mixes strings with {stranger!r}. If that marks unknown labels, set "
            f"missing_label={stranger!r}."
        )
    check_array(known, ensure_2d=False, dtype=None, input_name="y")
    has_fractions = known.dtype.kind == "f" and (known % 1).any()
    if has_fractions and 0 <= known.min() <= known.max() <= 1:
        raise ValueError(
            f"Unknown label type: continuous. {subject} holds probabilities, but soft targets "
            "are not supported. Give the likeliest class, and its probability as sample_weight."
        )
    check_classification_targets(known)
    classes = np.unique(known if declared is None else np.asarray(list(declared)))
    if len(classes) < 2:
        raise ValueError(
            f"{subject} has only one class, {plain(classes[0])!r}. If others exist, "
            "list them in label_names."
        )
    return classes
