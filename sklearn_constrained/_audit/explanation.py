"""Tell which rule changed each decision."""

from typing import Any

import numpy as np
import torch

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
        With the index of X, and the columns ``prediction``, ``without_rules`` and ``rules``,
        a list of names. Several labels or outputs stand in one cell, as a list.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn_constrained import ConstrainedClassifier
    >>> X, rule = pd.DataFrame({"age": [15, 30, 40]}), "minors: age < 18 -> not yes"
    >>> model = ConstrainedClassifier(KNeighborsClassifier(1), constraints=rule)
    >>> explain_predictions(model.fit(X, ["yes", "yes", "no"]), X)
      prediction without_rules     rules
    0         no           yes  [minors]
    1        yes           yes        []
    2         no            no        []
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
    final = np.concatenate([x.codes for x in inner._predictions(X, None).chunks(0)])
    n_rows = len(bare)
    causes: dict[str, np.ndarray] = {}
    for batch, codes, changed in chunks:
        p = next(head.indicators(codes, batch))
        for rule in [*head.valid.rules.to_enforce, *head.choices.functions.rules]:
            names = rule.names
            values = rule.values(p).reshape(len(p), -1, len(names))
            is_broken = (values > TOLERANCE).any(1)
            changed |= zip(names, is_broken.cpu().numpy().T, strict=True)
        for name, rows in changed.items():
            causes.setdefault(name, np.zeros(n_rows, bool))[batch.rows] = rows
    if getattr(head, "decide_jointly", None):
        causes |= inner._joint_decision(X).causes()
    rules: list[list[str]] = [[] for _ in bare]
    is_changed = (bare != final).reshape(n_rows, -1).any(1)
    for name, rows in causes.items():
        for row in np.flatnonzero(rows & is_changed):
            rules[row].append(name)
    prediction, without_rules = (
        dense(inner._targets.decode(x)).tolist() for x in (final, bare)
    )
    return pandas.DataFrame(
        {"prediction": prediction, "without_rules": without_rules, "rules": rules},
        index=index,
    )
