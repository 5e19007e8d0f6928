"""A tour of both methods: python -m sklearn_constrained.demo [--treebank DIR]."""

import argparse
import copy
import time
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from tabulate import tabulate
from torch import Tensor, nn

from sklearn_constrained import ConstrainedNeuralClassifier, StructuredSVMParser
from sklearn_constrained._core.training.threads import torch_threads
from sklearn_constrained.constraints import Probabilities
from sklearn_constrained.datasets import Sentence, Tree, make_treebank, read_conllu
from sklearn_constrained.metrics import (
    attachment_scores,
    make_violation_scorer,
    violation_report,
)

_Treebank = tuple[list[Sentence], Sequence[Tree | None]]
# The column after the pixels of two images.
_TOTAL = 128


def one_digit(p: Probabilities) -> Tensor:
    return (p.tensor.sum(1) - 1).abs()


def adds_up(p: Probabilities) -> Tensor:
    total = (p["a"] + p["b"]) @ torch.arange(10)
    return (total - p.context[_TOTAL]).abs()


def _show_function(n_trained: int = 400) -> None:
    print("A function: of ten yes-or-no labels, an image has just one.\n", flush=True)
    X, digits = load_digits(return_X_y=True)
    Y = digits[:, None] == np.arange(10)
    train = X[:n_trained], Y[:n_trained]
    new = X[n_trained:], Y[n_trained:]
    network = partial(ConstrainedNeuralClassifier, max_epochs=60, random_state=0)
    plain = network().fit(*train)
    models = {
        "without the rule": plain,
        "trained on it": network(constraints=one_digit).fit(*train),
        "enforced": copy.deepcopy(plain).set_params(
            constraints=one_digit, inference="constrained"
        ),
    }
    rows = [
        [name, x.score(*new), violation_report(x, *new, constraints=one_digit).total]
        for name, x in models.items()
    ]
    print(tabulate(rows, ["", "accuracy", "violations"], floatfmt=".3f"), end="\n\n")


def _show_search(n_labelled: int = 20) -> None:
    print(
        f"A search: {n_labelled} pairs of digits have labels, and the others only their "
        "sum.\n",
        flush=True,
    )
    images, digits = load_digits(return_X_y=True)
    pairs = np.random.default_rng(0).integers(len(images), size=(2000, 2))
    y = digits[pairs]
    X = np.column_stack([images[pairs].reshape(-1, _TOTAL) / 16, y.sum(1)])
    y[n_labelled:] = -1
    torch.manual_seed(0)
    reader = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model = ConstrainedNeuralClassifier(
        module=nn.Sequential(nn.Unflatten(1, (2, 64)), reader),
        constraints=adds_up,
        context_columns=[_TOTAL],
        label_names={"a": range(10), "b": range(10)},
        missing_label=-1,
        alpha_w=0.01,
        max_epochs=400,
        random_state=0,
    )
    search = GridSearchCV(
        model,
        {"alpha_lambda": [0.0, 0.01], "warmup": [0.1, 0.8]},
        scoring=make_violation_scorer(),
        cv=ShuffleSplit(1, random_state=0),
        refit=False,
    )
    results = search.fit(X, y).cv_results_
    candidates = zip(results["params"], results["mean_test_score"], strict=True)
    rows = [params | {"share of wrong sums": -score} for params, score in candidates]
    print(tabulate(rows, "keys"), end="\n\n")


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
    epochs = int(np.clip(20_000 // n_words, 1, 4))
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
    # On a busy machine, threads would mostly wait for each other.
    with torch_threads(1):
        _show_function()
        _show_search()
        _show_parser(train, test)


if __name__ == "__main__":
    main()
