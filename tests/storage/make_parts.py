"""Pickle the parts of models that name a source file.

Run with the release whose format it stores: python tests/storage/make_parts.py FILE
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from sklearn_constrained import ConstrainedNeuralClassifier, StructuredSVMParser
from sklearn_constrained.modules import MLP, SparseLinear

# `datasets` is not imported, since a tree then names its own file.
if __name__ == "__main__":
    X = np.random.default_rng(0).normal(5, 3, size=(30, 2))
    model = ConstrainedNeuralClassifier(constraints="increasing(0)", max_epochs=1)
    preprocessor = model.fit(X, X[:, 0] > 5).preprocessor_
    sizes = {"word_dim": 2, "character_dim": 2, "hidden_size": 2, "n_layers": 1}
    parser = StructuredSVMParser(module_params=sizes, arc_scorer="mlp", max_epochs=1)
    words = [["a", "b"], ["b", "a", "c"]]
    trees = parser.fit(words, [[2, 0], [0, 1, 1]]).predict(words).tolist()
    module = parser.net_.module_
    content = {
        "preprocessor": (preprocessor, X, preprocessor.transform(X)),
        "grid": {"module": [MLP, SparseLinear]},
        "trees": trees,
        "arcs": [(x.heads, x.relations) for x in trees],
        "module": module,
        "sums": [x.sum().item() for x in module.state_dict().values()],
    }
    Path(sys.argv[1]).write_bytes(pickle.dumps(content))
