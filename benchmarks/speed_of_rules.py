"""What rules cost around the kernels: compiling, and one row."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from common import print_table, race
from sklearn.neural_network import MLPClassifier

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Column, Implies, Not

FRESH_INSTALL = """
import time
start = time.process_time()
import sklearn.base, torch
imports = time.process_time() - start
import numpy as np, pandas as pd
from numba.core import event
from sklearn_constrained import *
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import violation_report
compiling = [0]
with event.install_timer("numba:compile", compiling.append):
    {}
print(imports, compiling[-1])
"""
FIRST_FITS = {
    "logic on three labels": "X = np.random.default_rng(0).normal(size=(500, 2)); "
    "Y = pd.DataFrame(dict(cat=X[:, 0] < 0, dog=X[:, 0] > 0, puppy=(X > 0).all(1))); "
    "model = ConstrainedNeuralClassifier(constraints='puppy -> dog\\nexactly_one(dog, cat)'); "
    "violation_report(model.fit(X[:50], Y[:50], X_unlabeled=X[50:]), X)",
    "parser": "StructuredSVMParser(max_epochs=1).fit(*make_treebank(60, random_state=0))",
}


def in_new_process(script, **variables):
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | variables
    )
    return map(float, output.split())


def compiling():
    rows = []
    for name, fit in FIRST_FITS.items():
        with tempfile.TemporaryDirectory() as empty:
            imports, seconds = in_new_process(
                FRESH_INSTALL.format(fit), NUMBA_CACHE_DIR=empty
            )
        rows.append(
            {
                "first fit": name,
                "seconds compiling": f"{seconds:.1f}",
                "times the imports": f"{seconds / imports:.1f}",
            }
        )
    print_table(rows)


def one_row():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 20)), columns=[f"x{i}" for i in range(20)])
    y = rng.integers(10, size=500)
    rules = [
        Implies(Column(f"x{i % 20}") > rng.uniform(2, 4), Not(1 + i % 9))
        for i in range(500)
    ]
    models = {
        "ours, 500 rules on columns": ConstrainedNeuralClassifier(
            constraints=rules, max_epochs=1
        ).fit(X, y),
        "ours, no rules": ConstrainedNeuralClassifier(max_epochs=1).fit(X, y),
        "MLPClassifier": MLPClassifier(256, max_iter=1).fit(X, y),
    }
    row = X[:1]
    times = race({name: lambda x=x: x.predict(row) for name, x in models.items()}, 200)
    print_table(
        [
            {
                "one row": name,
                "ms": f"{1000 * x:.2f}",
                "ratio": f"{x / times['MLPClassifier']:.1f}",
            }
            for name, x in times.items()
        ]
    )
