"""Pickle a model for each form of X and y, and all else that a user can keep.

Run with the release whose format it stores: python tests/storage/make_forms.py FILE
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
    metrics,
)
from sklearn_constrained import constraints as c
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.model_selection import best_feasible

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RNG.uniform(-2, 2, 240),
        "pay": RNG.normal(size=240),
        "sex": np.arange(240) % 2,
    }
)
YES = np.where(X.pay > 0, "yes", "no")
LEAVES = np.array(["golf", "tennis", "tax"])[np.digitize(X.pay, [-0.5, 0.5])]
PATHS = {"golf": ("sport", "golf"), "tennis": ("sport", "tennis"), "tax": ("tax",)}
TAXONOMY = c.Hierarchy.from_paths(PATHS.values())
MINORS = "minors: age < -1 -> no"
WORDS = sparse.random_array(
    (240, 2000), density=0.004, format="csr", rng=0, dtype="float32"
)
SENTENCES, TREES = make_treebank(100, random_state=0)
FORMS = [list(sentence.field("form")) for sentence in SENTENCES]
TAGS = [
    ["B-N" if x == "NOUN" else "O" for x in sentence.field("upos")]
    for sentence in SENTENCES
]


def fitted_models():
    def net(**params):
        small = {
            "module_params": {"hidden_layer_sizes": 3},
            "max_epochs": 4,
            "alpha_w": 0.05,
        }
        return ConstrainedNeuralClassifier(random_state=0, **small | params)

    sizes = {"word_dim": 3, "character_dim": 0, "hidden_size": 3, "n_layers": 1}
    tiny = {"module_params": sizes, "max_epochs": 4, "alpha_w": 0.03, "random_state": 0}
    both = pd.DataFrame({"leaf": LEAVES, "answer": YES})
    cases = {
        "binary": (net(constraints=MINORS, threshold=0.3), X, YES),
        "valid": (
            net(constraints=MINORS, output_space="valid", context_columns=["age"]),
            X,
            YES,
        ),
        "hinge": (net(rescaling="slack", cost=10, threshold=0.4), X, YES),
        "parity": (net(constraints=c.DemographicParity("sex", 0.5)), X, YES),
        "floor": (net(constraints=c.MinRecall("yes", 0.99)), X, YES),
        "outputs": (net(), X, both),
        "leaves": (net(constraints=TAXONOMY), X, LEAVES),
        "paths": (net(constraints=TAXONOMY), X, [PATHS[x] for x in LEAVES]),
        "sets": (net(constraints=TAXONOMY), X, [{x} for x in LEAVES.tolist()]),
        "text": (net(module_params=None, alpha_w=0.001), WORDS, YES),
        "wrapper": (
            ConstrainedClassifier(LogisticRegression(), constraints=MINORS),
            X,
            YES,
        ),
        "tagger": (ConstrainedSequenceTagger(**tiny), FORMS, TAGS),
        "parser": (
            StructuredSVMParser(
                optimizer=torch.optim.SGD, arc_scorer="mlp", average=False, **tiny
            ),
            FORMS,
            TREES,
        ),
    }
    for name, (model, inputs, y) in cases.items():
        yield name, model.fit(inputs, y), inputs[:12]


if __name__ == "__main__":
    models = {
        name: (model, inputs, model.predict(inputs), model.predict_proba(inputs))
        for name, model, inputs in fitted_models()
    }
    search = GridSearchCV(
        LogisticRegression(),
        {"C": [1.0]},
        scoring={"right": "accuracy", "broken": metrics.make_violation_scorer(MINORS)},
        refit=best_feasible("right", violations="broken", tolerance=1),
        cv=2,
    ).fit(X, YES)
    rules = [MINORS, c.DemographicParity("sex", 0.5)]
    content = {
        "models": models,
        "search": search,
        "report": metrics.violation_report(search, X, constraints=rules),
        "scorer": metrics.span_f1_scorer,
        "unfitted": ConstrainedNeuralClassifier(constraints=MINORS),
        "data": (X, YES),
    }
    Path(sys.argv[1]).write_bytes(pickle.dumps(content))
