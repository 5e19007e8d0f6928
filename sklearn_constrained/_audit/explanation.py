"""Tell which rule changed each decision."""

import gc
import operator
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._audit.any_model import innermost, transformed_by
from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._utils.arrays import dense


@torch.no_grad()
def explain_predictions(model: object, X: object) -> Any:
    """Tell what each row would get without the rules, and which rules changed that.

    A network that was trained under a rule has learned from it, so `without_rules` is not what
    a fit without that rule would say. A rule that shapes the model itself is never listed.

    Parameters
    ----------
    model : fitted estimator
        One of this library's classifiers or regressors; alone, in a Pipeline or in a search.
    X : samples
        As ``predict`` takes them.

    Returns
    -------
    explanation : pandas DataFrame
        With the index of X. ``rules`` names those that turned ``without_rules`` into
        ``prediction``, and ``probability`` is the model's own for the former. ``applied``
        names the enforced rules whose condition the row meets. Several labels or outputs
        stand in one cell, as a list.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn_constrained import ConstrainedClassifier
    >>> X, rule = pd.DataFrame({"age": [15, 30, 40]}), "minors: age < 18 -> not yes"
    >>> model = ConstrainedClassifier(KNeighborsClassifier(1), constraints=rule)
    >>> explain_predictions(model.fit(X, ["yes", "yes", "no"]), X)
      prediction without_rules     rules  probability   applied
    0         no           yes  [minors]          1.0  [minors]
    1        yes           yes        []          1.0        []
    2         no            no        []          1.0        []
    """
    import pandas

    inner, steps = innermost(model)
    if not hasattr(inner, "_unruled"):
        raise TypeError(
            f"explain_predictions takes one of this library's estimators for tables, "
            f"not {type(inner).__name__}."
        )
    index = X.index if isinstance(X, pandas.DataFrame | pandas.Series) else None
    inner = inner._fitted()
    X = transformed_by(steps, X)
    head = inner._head()
    chunks = list(inner._unruled(X))
    bare = np.concatenate([x.codes for x in chunks])
    joint = inner._joint_decision(X) if getattr(head, "decide_jointly", None) else None
    final = joint.codes if joint else np.concatenate([x.decisions for x in chunks])
    n_rows = len(bare)
    probability = np.zeros(n_rows)
    causes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(n_rows, bool))
    conditions: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(n_rows, bool))
    enforced = [*head.valid.rules.to_enforce, *head.choices.functions.rules]
    for batch, codes, _, changed, chance, preferred in chunks:
        rows = batch.rows
        probability[rows] = chance
        for refused in (codes, *preferred):
            p = next(head.indicators(refused, batch))
            for rule in enforced:
                _mark(causes, rows, rule.names, rule.values(p) > TOLERANCE)
        for name, is_needed in changed.items():
            causes[name][rows] |= is_needed
        p = next(head.indicators(final[rows], batch))
        for rule in enforced:
            applies = rule.applies(p)
            everywhere = torch.ones(len(rows), len(rule.names))
            _mark(
                conditions, rows, rule.names, everywhere if applies is None else applies
            )
    if joint:
        causes |= joint.causes()
    decode = inner._targets.decode
    with _without_garbage_collection():
        prediction = dense(decode(final)).tolist()
        without_rules = dense(decode(bare)).tolist()
        # A set of leaves does not show that a rule has added their parent.
        is_changed = np.fromiter(map(operator.ne, prediction, without_rules), bool)
        table = {
            "prediction": prediction,
            "without_rules": without_rules,
            "rules": _names({k: x & is_changed for k, x in causes.items()}, n_rows),
            "probability": probability,
            "applied": _names(conditions, n_rows),
        }
    return pandas.DataFrame(table, index=index)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A list for each row would set off collections that take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _mark(
    marks: dict[str, np.ndarray], rows: np.ndarray, names: list[str], holds: Tensor
) -> None:
    """Mark the rows in which any instance of each constraint holds."""
    by_name = holds.reshape(len(rows), -1, len(names)).any(1).cpu().numpy().T
    for name, own in zip(names, by_name, strict=True):
        marks[name][rows] |= own


def _names(marks: dict[str, np.ndarray], n_rows: int) -> list[list[str]]:
    names: list[list[str]] = [[] for _ in range(n_rows)]
    for name, is_marked in marks.items():
        for row in np.flatnonzero(is_marked):
            names[row].append(name)
    return names
