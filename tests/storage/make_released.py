"""Store a tiny model of each estimator in the present format. Never replace old ones.

Usage: PYTHONPATH=tests python tests/storage/make_released.py
"""

import json
import pickle
from pathlib import Path

import torch
from examples import make_task, predictions

from sklearn_constrained._storage.archive import FORMAT_VERSION

if __name__ == "__main__":
    folder = Path(__file__).parent / "released" / f"version_{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    for kind in ("classifier", "tagger", "parser"):
        model, X, y = make_task(kind)
        model.set_params(max_epochs=6, alpha_w=0.03)
        if kind == "parser":
            # Adam's state and the average would quadruple the files.
            model.set_params(optimizer=torch.optim.SGD, alpha_w=0.2, average=False)
        model.fit(X, y).save(folder / f"{kind}.safetensors")
        (folder / f"{kind}.pickle").write_bytes(pickle.dumps(model))
        X = (
            X[:20].tolist()
            if kind == "classifier"
            else [s.field("form") for s in X[:4]]
        )
        expected = {
            "X": X,
            "predictions": predictions(model, X),
            "multipliers": model.multipliers_.tolist(),
        }
        text = json.dumps(expected, default=lambda tree: [tree.heads, tree.relations])
        (folder / f"{kind}.json").write_text(text + "\n")
