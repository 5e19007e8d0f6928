"""A tour of both methods: python -m sklearn_constrained.demo [--treebank DIR]."""

import argparse
import time
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from tabulate import tabulate

from . import ConstrainedNeuralClassifier, StructuredSVMParser
from .constraints import AnyOf, ExactlyOne, Iff
from .datasets import make_treebank, read_conllu
from .metrics import attachment_scores, make_violation_scorer, violation_report
from .model_selection import best_feasible

_DIGITS = [str(digit) for digit in range(10)]
_PROPERTIES = {"even": "02468", "prime": "2357", "large": "56789"}


def _show_rules(n_labelled: int = 100) -> None:
    X, digits = load_digits(return_X_y=True)
    members = _DIGITS + list(_PROPERTIES.values())
    Y = np.array([[str(digit) in group for group in members] for digit in digits])
    X, X_test, Y, Y_test = train_test_split(
        X.astype(np.float32) / 16, Y, test_size=0.3, random_state=0
    )
    X, X_unlabeled, Y = X[:n_labelled], X[n_labelled:], Y[:n_labelled]
    rules = [
        ExactlyOne(_DIGITS),
        *(Iff(name, AnyOf(list(own))) for name, own in _PROPERTIES.items()),
    ]
    print(
        f"Digits, with {len(X)} labelled and {len(X_unlabeled)} unlabelled images. The rules:"
    )
    print(*(f"  {rule}" for rule in rules), sep="\n", flush=True)

    plain = ConstrainedNeuralClassifier(
        label_names=[*_DIGITS, *_PROPERTIES], max_epochs=100, random_state=0
    )
    grid = {"alpha_w": [0.003, 0.01]}
    baseline = GridSearchCV(plain, grid, cv=2).fit(X, Y).best_estimator_
    search = GridSearchCV(
        clone(plain).set_params(constraints=rules),
        grid | {"warmup": [0.1, 0.4]},
        scoring={"accuracy": "accuracy", "violations": make_violation_scorer()},
        refit=best_feasible("accuracy", violations="violations", tolerance=0.25),
        cv=2,
    ).fit(X, Y, X_unlabeled=X_unlabeled)
    print(f"The search chose {search.best_params_}.\n")

    def row(name: str, model: Any) -> list[Any]:
        return [
            name,
            model.score(X_test, Y_test),
            violation_report(model, X_test, constraints=rules).total,
        ]

    model = search.best_estimator_
    rows = [row("without rules", baseline), row("trained with rules", model)]
    rows.append(
        row("and constrained inference", model.set_params(inference="constrained"))
    )
    print(
        tabulate(rows, ["", "exact match", "violations"], floatfmt=".3f"),
        end="\n\n",
        flush=True,
    )


def _read_split(folder: Path, split: str) -> tuple[list[Any], list[Any]]:
    paths = sorted(
        p for p in folder.iterdir() if split in p.name and ".conll" in p.name.lower()
    )
    if not paths:
        raise ValueError(f"{folder} has no file named like {split}.conllu.")
    sentences, trees = zip(*map(read_conllu, paths), strict=True)
    return list(chain(*sentences)), list(chain(*trees))


def _show_parser(train: Any, test: Any) -> None:
    # A large treebank gets fewer epochs, so that the demo stays short.
    epochs = int(np.clip(40_000 // max(sum(map(len, train[0])), 1), 1, 8))
    print(
        f"Parsing, with {len(train[0])} training sentences and max_epochs={epochs}.\n",
        flush=True,
    )
    rows = []
    for rescaling in ("margin", "slack", "slack-margin", None):
        start = time.perf_counter()
        parser = StructuredSVMParser(
            rescaling=rescaling, max_epochs=epochs, random_state=0
        )
        scores = attachment_scores(test[1], parser.fit(*train).predict(test[0]))
        rows.append(
            [rescaling or "log loss", *scores, round(time.perf_counter() - start)]
        )
    print(tabulate(rows, ["rescaling", "UAS", "LAS", "seconds"], floatfmt=".3f"))
    print("\nAfter an install, the first fit also compiles the decoders.")


def main(arguments: list[str] | None = None) -> None:
    """Run the demo."""
    parser = argparse.ArgumentParser(
        prog="python -m sklearn_constrained.demo", description="A tour of both methods."
    )
    parser.add_argument(
        "--treebank",
        type=Path,
        metavar="DIR",
        help="parse the train and test CoNLL-U files in DIR, not generated sentences",
    )
    folder = parser.parse_args(arguments).treebank
    if folder is None:
        data = make_treebank(300, random_state=0), make_treebank(200, random_state=1)
    else:
        try:
            data = _read_split(folder, "train"), _read_split(folder, "test")
        except (OSError, ValueError) as error:
            parser.error(str(error))
    _show_rules()
    _show_parser(*data)


if __name__ == "__main__":
    main()
