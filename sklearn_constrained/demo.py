"""A tour of both methods: python -m sklearn_constrained.demo [--treebank DIR]."""

import argparse
import copy
import time
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from tabulate import tabulate

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    StructuredSVMParser,
)
from sklearn_constrained.constraints import AnyOf, ExactlyOne, Iff
from sklearn_constrained.datasets import Sentence, Tree, make_treebank, read_conllu
from sklearn_constrained.metrics import attachment_scores, violation_report

_DIGITS = [str(digit) for digit in range(10)]
_PROPERTIES = {"even": "02468", "prime": "2357", "large": "56789"}

_Treebank = tuple[list[Sentence], Sequence[Tree | None]]


def _show_rules(n_labelled: int = 100) -> None:
    X, digits = load_digits(return_X_y=True)
    members = _DIGITS + list(_PROPERTIES.values())
    Y = np.array([[str(digit) in group for group in members] for digit in digits])
    X, X_test, Y, Y_test = train_test_split(
        X.astype(np.float32) / 16, Y, test_size=0.3, random_state=0
    )
    X_unlabeled = X[n_labelled:]
    X = X[:n_labelled]
    Y = Y[:n_labelled]
    definitions = [Iff(name, AnyOf(list(group))) for name, group in _PROPERTIES.items()]
    rules = [ExactlyOne(_DIGITS), *definitions]
    print(
        f"Digits, with {n_labelled} labelled and {len(X_unlabeled)} unlabelled images. "
        "The rules:"
    )
    print(*(f"  {rule}" for rule in rules), sep="\n", flush=True)

    names = [*_DIGITS, *_PROPERTIES]
    network = partial(
        ConstrainedNeuralClassifier,
        label_names=names,
        alpha_w=0.003,
        max_epochs=150,
        random_state=0,
    )
    linear = ConstrainedClassifier(
        OneVsRestClassifier(LogisticRegression()), constraints=rules, label_names=names
    )
    plain = network().fit(X, Y)
    models = {
        "linear model, rules enforced": linear.fit(X, Y),
        "without rules": plain,
        "and rules enforced": copy.deepcopy(plain).set_params(constraints=rules),
        "trained by multipliers": network(
            constraints=rules, inference="argmax", self_training=0
        ).fit(X, Y, X_unlabeled=X_unlabeled),
        "with rules, the default": network(constraints=rules).fit(X, Y),
        "with rules and unlabelled images": network(constraints=rules).fit(
            X, Y, X_unlabeled=X_unlabeled
        ),
    }
    rows = [
        [
            name,
            model.score(X_test, Y_test),
            violation_report(model, X_test, constraints=rules).total,
        ]
        for name, model in models.items()
    ]
    table = tabulate(rows, ["", "exact match", "violations"], floatfmt=".3f")
    print(f"\n{table}\n", flush=True)


def _read_split(folder: Path, split: str) -> _Treebank:
    paths = sorted(
        p for p in folder.iterdir() if split in p.name and ".conll" in p.name.lower()
    )
    if not paths:
        raise ValueError(f"{folder} has no file named like {split}.conllu.")
    sentences, trees = zip(*map(read_conllu, paths), strict=True)
    return list(chain(*sentences)), list(chain(*trees))


def _show_parser(train: _Treebank, test: _Treebank) -> None:
    sentences, trees = train
    test_sentences, test_trees = test
    # A large treebank gets fewer epochs, so that the demo stays short.
    n_words = max(sum(map(len, sentences)), 1)
    epochs = int(np.clip(40_000 // n_words, 1, 8))
    print(
        f"Parsing, with {len(sentences)} training sentences and max_epochs={epochs}.\n",
        flush=True,
    )
    rows = []
    for rescaling in ("margin", "slack", "slack-margin", None):
        start = time.perf_counter()
        parser = StructuredSVMParser(
            rescaling=rescaling, max_epochs=epochs, random_state=0
        )
        parser.fit(sentences, trees)
        scores = attachment_scores(test_trees, parser.predict(test_sentences))
        seconds = round(time.perf_counter() - start)
        rows.append([rescaling or "log loss", *scores, seconds])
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
    train: _Treebank
    test: _Treebank
    if folder is None:
        train = make_treebank(300, random_state=0)
        test = make_treebank(200, random_state=1)
    else:
        try:
            train = _read_split(folder, "train")
            test = _read_split(folder, "test")
        except (OSError, ValueError) as error:
            parser.error(str(error))
    _show_rules()
    _show_parser(train, test)


if __name__ == "__main__":
    main()
