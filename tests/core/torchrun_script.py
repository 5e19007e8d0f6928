"""Run by test_processes.py under torchrun: MODE FOLDER."""

import os
import pickle
import sys
from pathlib import Path
from unittest.mock import patch

from examples import make_task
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


class Die(Callback):
    def on_epoch_end(self, net, **kwargs):
        if os.environ["RANK"] == "1":
            os._exit(1)


if __name__ == "__main__":
    mode, folder = sys.argv[1:]
    if mode == "die":
        model, X, y = make_task("classifier")
        result = model.set_params(callbacks=[Die()]).fit(X, y)
    else:
        result = {kind: fit(kind, batch_size=2) for kind in KINDS}
    (Path(folder) / os.environ["RANK"]).write_bytes(pickle.dumps(result))
