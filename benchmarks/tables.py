"""Raw tables with the default settings, beside boosted trees with theirs."""

import pandas as pd
from common import SEEDS, data_folder, print_table, remembered, spread
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Increasing

# The columns with which the second class must not get less likely.
MONOTONE = {
    "adult": ["education-num", "capital-gain", "hours-per-week"],
    "mono_compas": [
        "priors_count",
        "juv_fel_count",
        "juv_misd_count",
        "juv_other_count",
    ],
    "mono_heart": ["resting_blood_pressure", "cholesterol"],
}
TARGETS = {"adult": "income", "mono_compas": "two_year_recid", "mono_heart": "disease"}


def read(name, splits):
    table = pd.concat(
        [pd.read_csv(data_folder(name) / f"{x}.csv.gz") for x in splits],
        ignore_index=True,
    )
    return table, table.pop(TARGETS[name])


def run(name, method, is_monotone, seed):
    columns, (X, y) = MONOTONE[name] * is_monotone, read(name, ["train", "test"])
    if method == "ours":
        model = ConstrainedNeuralClassifier(
            constraints=[Increasing(x, max(y)) for x in columns], random_state=seed
        )
    else:
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        model = HistGradientBoostingClassifier(
            monotonic_cst=dict.fromkeys(columns, 1) or None, random_state=seed
        )
    if name == "adult":
        n = len(read(name, ["train"])[0])
        return {
            "AUC": roc_auc_score(
                y[n:], model.fit(X[:n], y[:n]).predict_proba(X[n:])[:, 1]
            )
        }
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    return {"AUC": cross_val_score(model, X, y, cv=folds, scoring="roc_auc").mean()}


def main():
    print_table(
        [
            {"": name}
            | {
                f"{method}, {'monotone' if is_monotone else 'free'}": spread(
                    [remembered(run, name, method, is_monotone, x) for x in SEEDS],
                    "AUC",
                    3,
                )
                for method in ("ours", "boosting")
                for is_monotone in (False, True)
            }
            for name in MONOTONE
        ]
    )


if __name__ == "__main__":
    main()
