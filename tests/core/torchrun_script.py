"""Run by test_processes.py under torchrun: MODE FOLDER."""

import os
import pickle
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from examples import classifier, make_task
from skorch.callbacks import Callback

from sklearn_constrained._data.sentences import encoded
from sklearn_constrained._data.tables import table

KINDS = ("classifier", "valid", "tagger", "parser")


# Two processes would draw other noise for the student than one does.
@patch.object(table, "_NOISE_DROPOUT", 0.0)
@patch.object(encoded, "_NOISE_DROPOUT", 0.0)
def fit(kind, batch_size):
    model, X, y = make_task("classifier" if kind == "valid" else kind)
    # 29 rows leave a last batch with one row, too few for two processes.
    model.set_params(
        batch_size=batch_size, module__dropout=0.0, early_stopping=True, alpha_w=0.005
    )
    # Adam's own eps lets the rounding error of a gradient that cancels become a step.
    model.set_params(optimizer__eps=1e-4)
    if kind in ("tagger", "parser"):
        model.set_params(module__word_dropout=0.0)
    if kind == "valid":
        rules = [*model.constraints, lambda p: p["cat"] - p["animal"] ** 4]
        model.set_params(output_space="valid", constraints=rules)
    if kind == "parser":
        model.set_params(
            constraints=[*model.constraints, lambda p: p.tensor[..., 1].sum(1) - 1]
        )
    return model.fit(X[:29], y[:29], X_unlabeled=X, X_val=X, y_val=y)


def fit_with_layer():
    X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    Y = X.max(1, keepdims=True) == X
    model = classifier(
        constraints=one_label, max_epochs=30, batch_size=16, alpha_w=0.01
    )
    return model.fit(X[:200], Y[:200]), X[200:]


def one_label(p):
    return (p.tensor.sum(1) - 1).abs()


class Die(Callback):
    def on_epoch_end(self, net, **kwargs):
        if os.environ["RANK"] == "1":
            os._exit(1)


if __name__ == "__main__":
    mode, folder = sys.argv[1:]
    if mode == "die":
        model, X, y = make_task("classifier")
        result = model.set_params(callbacks=[Die()]).fit(X, y)
    elif mode == "layer":
        model, new = fit_with_layer()
        result = model.settings_.decision_layer, model.predict(new).tolist()
    else:
        result = {kind: fit(kind, batch_size=2) for kind in KINDS}
    (Path(folder) / os.environ["RANK"]).write_bytes(pickle.dumps(result))
