"""The hierarchical multi-label sets, under the protocol of C-HMCNN."""

import functools

import numpy as np
from common import data_folder
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from sklearn_constrained.datasets import read_hierarchical_arff

SETS = {
    name: [f"{name}.{split}" for split in ("train", "valid", "test")]
    for name in ("cellcycle_FUN", "eisen_FUN", "cellcycle_GO")
} | {
    "Enron": ["Enron_corr_trainvalid", "Enron_corr_test"],
    "ImCLEF07A": ["ImCLEF07A_Train", "ImCLEF07A_Test"],
}
GO_ROOTS = ["GO0003674", "GO0005575", "GO0008150"]


@functools.cache
def load(name, evaluate_on):
    """Return the training data and those of "valid" or "test".

    For "test", training takes the validation rows too. A set without any gives up a
    fifth of its training rows.
    """
    *parts, test = (
        read_hierarchical_arff(data_folder("hmc") / f"{file}.arff.gz")
        for file in SETS[name]
    )
    X, Y = (np.vstack([part[key] for part in parts]) for key in ("data", "target"))
    if evaluate_on == "test":
        X_eval, Y_eval = test.data, test.target
    else:
        rows = np.arange(len(X))
        if len(parts) == 2:
            held = rows >= len(parts[0].data)
        else:
            held = np.random.default_rng(0).permutation(rows) % 5 == 0
        X, Y, X_eval, Y_eval = X[~held], Y[~held], X[held], Y[held]
    # Enron's features are 0/1 already; scaling would blow up its rare words.
    scaler = None if name == "Enron" else StandardScaler()
    prepare = make_pipeline(SimpleImputer(), scaler).fit(X)
    X, X_eval = (prepare.transform(rows).astype(np.float32) for rows in (X, X_eval))
    return Bunch(
        X=X,
        Y=Y,
        X_eval=X_eval,
        Y_eval=Y_eval,
        labels=test.label_names,
        edges=test.edges,
    )


def micro_auprc(data, probabilities):
    scored = ~np.isin(data.labels, GO_ROOTS)
    return average_precision_score(
        data.Y_eval[:, scored].ravel(), probabilities[:, scored].ravel()
    )
