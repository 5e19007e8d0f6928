"""Scores that give credit for the right branch of a taxonomy."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_constrained._data.tables.raw_targets import known_items
from sklearn_constrained._features.taxonomy.reading import is_table_of_labels
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._utils.frames import column_names
from sklearn_constrained._utils.types import LabelNames

_PLACEHOLDERS = ("root", "top", "all", "thing")


class HierarchicalScores(NamedTuple):
    """The result of :func:`hierarchical_scores`."""

    precision: float
    recall: float
    f1: float


def hierarchical_scores(
    y_true: object, y_pred: object, *, hierarchy: Any, label_names: LabelNames = None
) -> HierarchicalScores:
    """Compare the labels of each sample together with all their ancestors.

    These are the micro-averaged scores of Kiritchenko, Matwin, Nock and Famili (2006). A node
    above all others that is named "root", "top", "all" or "thing" earns no credit.

    Parameters
    ----------
    y_true, y_pred : array-like
        Each in any form: a label, a path or a set of labels for each sample, a column for
        each level, or 0/1 columns. None predicts nothing.
    hierarchy : Hierarchy
    label_names : list, default=None
        The names of 0/1 columns, unless they are those of a DataFrame.

    Returns
    -------
    scores : HierarchicalScores
        With ``precision``, ``recall`` and ``f1``.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Hierarchy
    >>> taxonomy = Hierarchy.from_paths(["sport > tennis", "sport > golf"])
    >>> hierarchical_scores(["tennis"], ["sport"], hierarchy=taxonomy)
    HierarchicalScores(precision=1.0, recall=0.5, f1=0.666...)
    """
    taxonomy = Taxonomy.of(hierarchy)
    if taxonomy is None:
        raise ValueError(f"hierarchy must be a Hierarchy, got {hierarchy!r}.")
    label_names = column_names(y_true) if label_names is None else label_names
    gold = taxonomy.closed(_marks(y_true, "y_true", taxonomy, label_names))
    predicted = taxonomy.closed(_marks(y_pred, "y_pred", taxonomy, label_names))
    if gold.shape != predicted.shape:
        raise ValueError(
            f"y_true has {gold.shape[0]} samples, but y_pred has {predicted.shape[0]}."
        )
    nodes = taxonomy.nodes
    root = taxonomy.root
    # A prefix, as in "owl:Thing", is no part of the name.
    if (
        root is not None
        and str(nodes[root]).lower().rpartition(":")[2] in _PLACEHOLDERS
    ):
        others = np.delete(np.arange(len(nodes)), root)
        gold = gold[:, others]
        predicted = predicted[:, others]
    n_right, n_gold, n_predicted = (
        int(x.count_nonzero()) for x in (gold * predicted, gold, predicted)
    )
    f1 = 2 * n_right / max(n_gold + n_predicted, 1)
    return HierarchicalScores(
        n_right / max(n_predicted, 1), n_right / max(n_gold, 1), f1
    )


def hierarchical_f1_score(
    y_true: object, y_pred: object, *, hierarchy: object, label_names: LabelNames = None
) -> float:
    """Return the ``f1`` of :func:`hierarchical_scores`, for use with ``make_scorer``."""
    return hierarchical_scores(
        y_true, y_pred, hierarchy=hierarchy, label_names=label_names
    ).f1


def _marks(
    y: Any, name: str, taxonomy: Taxonomy, label_names: LabelNames
) -> sparse.csr_array:
    """Mark the nodes that each sample of y names."""
    if not is_table_of_labels(y):
        items, _ = known_items(y, None)
        return taxonomy.marks([set() if x is None else x for x in items], name)
    width = y.shape[1]
    if label_names is None:
        label_names = range(width)
    names = column_names(y) or label_names
    if len(names) != width:
        raise ValueError(f"Got {len(names)} names for the {width} columns of {name}.")
    values = y if sparse.issparse(y) else np.asarray(y, bool)
    return sparse.csr_array(values, dtype=bool) @ taxonomy.marks(names, "label_names")
