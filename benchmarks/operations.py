"""Time each operation of each estimator at two sizes, beside the simplest alternative.

Usage: python operations.py [ESTIMATOR ...], with the names of the functions below.

The alternatives keep no rules. Their own `score` stands for our scorer, their `predict` for
`explain_predictions`, and joblib for `save` and `load`.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from common import print_table, race
from crf import features
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn_crfsuite import CRF
from threadpoolctl import threadpool_limits

import sklearn_constrained as sc
from sklearn_constrained.constraints import AtMostOnce, UniqueDependent
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import explain_predictions, make_violation_scorer

EPOCHS = 3
# For the networks on tables and their peers.
BATCH_SIZE = 200
CLASS_RULES = "x0 > 1 -> not a\nkind == 'rare' -> not b"
NUMBER_RULES = "total == a + b\na >= 0"


def table(n_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 20))).add_prefix("x")
    X["kind"] = rng.choice(["usual", "other", "rare"], n_rows, p=[0.6, 0.3, 0.1])
    classes = np.array(list("abcd"))[X.iloc[:, 1:5].to_numpy().argmax(1)]
    numbers = pd.DataFrame({"a": X["x1"].abs(), "b": X["x2"]})
    return X, classes, numbers.assign(total=numbers.sum(axis=1))


def encoded(model):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["kind"]), remainder=StandardScaler()
    )
    return make_pipeline(columns, model)


def neural_classifier(scale):
    X, y, _ = table(1000 * scale)
    ours = sc.ConstrainedNeuralClassifier(
        constraints=CLASS_RULES, max_epochs=EPOCHS, batch_size=BATCH_SIZE
    )
    return ours, encoded(MLPClassifier(256, max_iter=EPOCHS)), X, y


def neural_regressor(scale):
    X, _, y = table(1000 * scale)
    ours = sc.ConstrainedNeuralRegressor(
        constraints=NUMBER_RULES, max_epochs=EPOCHS, batch_size=BATCH_SIZE
    )
    return ours, encoded(MLPRegressor(hidden_layer_sizes=256, max_iter=EPOCHS)), X, y


def classifier(scale):
    X, y, _ = table(1000 * scale)
    peer = encoded(LogisticRegression())
    return sc.ConstrainedClassifier(peer, constraints=CLASS_RULES), peer, X, y


def regressor(scale):
    X, _, y = table(1000 * scale)
    peer = encoded(Ridge())
    return sc.ConstrainedRegressor(peer, constraints=NUMBER_RULES), peer, X, y


def word_features(sentences):
    return list(map(features, sentences))


class WordCRF:
    """A CRF that reads sentences, as our tagger does."""

    def __init__(self):
        self.crf = CRF(max_iterations=30)

    def fit(self, X, y):
        self.crf.fit(word_features(X), y)

    def predict(self, X):
        return self.crf.predict(word_features(X))

    def predict_proba(self, X):
        return self.crf.predict_marginals(word_features(X))

    def score(self, X, y):
        return self.crf.score(word_features(X), y)


def tagger(scale):
    X, _ = make_treebank(50 * scale, random_state=0)
    y = [["B-" + tag for tag in x.field("upos")] for x in X]
    ours = sc.ConstrainedSequenceTagger(
        constraints=AtMostOnce(["PUNCT"]), max_epochs=EPOCHS
    )
    return ours, WordCRF(), X, y


def parser(scale):
    """It has no simple alternative, so it stands beside itself without rules."""
    X, y = make_treebank(50 * scale, random_state=0)
    ours = sc.StructuredSVMParser(
        constraints=UniqueDependent(["nsubj", "obj"]), max_epochs=EPOCHS
    )
    return ours, sc.StructuredSVMParser(max_epochs=EPOCHS), X, y


def operations(ours, peer, X, y, folder):
    """Return our call and the peer's, for each operation that the estimator has."""
    scorer = make_violation_scorer()
    ours_path = folder / "ours"
    peer_path = folder / "peer"
    calls = {
        "fit": (lambda: ours.fit(X, y), lambda: peer.fit(X, y)),
        "predict": (lambda: ours.predict(X), lambda: peer.predict(X)),
        "predict_proba": (lambda: ours.predict_proba(X), lambda: peer.predict_proba(X)),
        "scorer": (lambda: scorer(ours, X, y), lambda: peer.score(X, y)),
        "explain": (lambda: explain_predictions(ours, X), lambda: peer.predict(X)),
        "save": (lambda: ours.save(ours_path), lambda: joblib.dump(peer, peer_path)),
        "load": (lambda: sc.load(ours_path), lambda: joblib.load(peer_path)),
    }
    if not hasattr(ours, "predict_proba"):
        del calls["predict_proba"]
    if not isinstance(X, pd.DataFrame):
        del calls["explain"]
    return calls


def main(names):
    rows = {}
    for name in names:
        for scale, size in ((1, "small"), (100, "100 times")):
            with tempfile.TemporaryDirectory() as folder:
                calls = operations(*globals()[name](scale), Path(folder))
                for operation, pair in calls.items():
                    rounds = 1 if operation == "fit" and scale > 1 else 5
                    ours, peer = race(dict(enumerate(pair)), rounds).values()
                    row = rows.setdefault(
                        (name, operation), {"": f"{name}: {operation}"}
                    )
                    row[f"{size}: ms"] = f"{1000 * ours:.1f}"
                    row[f"{size}: ratio"] = f"{ours / peer:.1f}"
    print_table(list(rows.values()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    estimators = "neural_classifier neural_regressor classifier regressor tagger parser"
    with threadpool_limits(1):
        main(sys.argv[1:] or estimators.split())
