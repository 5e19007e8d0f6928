"""Modules of one's own: a fine-tuned transformer, and a CNN on a lazy Dataset.

Usage: python own_modules.py transformer | images
"""

import subprocess
import sys

import numpy as np
import torch
import typing_data
from common import CACHE, print_table, race
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from skorch import NeuralNetClassifier
from skorch.helper import SliceDict
from torch import nn

from sklearn_constrained import ConstrainedNeuralClassifier, load
from sklearn_constrained.constraints import ExactlyOne, Hierarchy
from sklearn_constrained.metrics import make_violation_scorer, violation_report

SIZES = {"train": 1000, "dev": 300, "test": 1500}


class MentionTyper(nn.Module):
    def __init__(self, n_outputs):
        from transformers import AutoModel

        super().__init__()
        self.encoder = AutoModel.from_pretrained(typing_data.ENCODER)
        self.head = nn.Linear(2 * self.encoder.config.hidden_size, n_outputs)

    def forward(self, input_ids, attention_mask, mention):
        states = self.encoder(input_ids, attention_mask).last_hidden_state
        masks = torch.stack([mention, attention_mask], 1).to(states)
        return self.head(
            (masks @ states / masks.sum(2, keepdim=True).clamp(min=1)).flatten(1)
        )


def short_names_are_no_art(p):
    return p["art"] * p.mask("n_letters < 3")


def mentions(split):
    """Return token ids of a window around some mentions, their frozen vectors, and labels."""
    from transformers import AutoTokenizer

    data, everything = typing_data.load(split), typing_data.read_mentions(split)
    rows = np.random.default_rng(0).permutation(len(everything))[: SIZES[split]]
    chosen = [everything[i] for i in rows]
    firsts = [max(x["start"] - 8, 0) for x in chosen]
    pieces = AutoTokenizer.from_pretrained(typing_data.ENCODER)(
        [x["tokens"][first:] for x, first in zip(chosen, firsts, strict=True)],
        is_split_into_words=True,
        padding="max_length",
        truncation=True,
        max_length=28,
        return_tensors="np",
    )
    mention = [
        [
            w is not None and x["start"] <= w + firsts[i] < x["end"]
            for w in pieces.word_ids(i)
        ]
        for i, x in enumerate(chosen)
    ]
    n_letters = np.array(
        [len("".join(x["tokens"][x["start"] : x["end"]])) for x in chosen]
    )
    ids = {k: pieces[k] for k in ("input_ids", "attention_mask")}
    ids |= {"mention": np.array(mention), "n_letters": n_letters}
    return (
        ids,
        np.column_stack([data.X[rows], n_letters]).astype(np.float32),
        data.Y[rows],
    )


def transformer():
    import pandas as pd

    data, (train, dev, test) = typing_data.load("dev"), map(mentions, SIZES)
    rules = [
        Hierarchy(data.edges, exhaustive=True, exclusive=True),
        ExactlyOne(data.coarse),
        short_names_are_no_art,
    ]
    shared = {
        "constraints": rules,
        "label_names": data.labels,
        "context_columns": ["n_letters"],
        "inference": "constrained",
        "random_state": 0,
    }
    split = PredefinedSplit([-1] * SIZES["train"] + [0] * SIZES["dev"])
    Y, rows = np.vstack([train[2], dev[2]]), []

    def frame(vectors):
        return pd.DataFrame(
            vectors, columns=[*map(str, range(vectors.shape[1] - 1)), "n_letters"]
        )

    contenders = {
        "frozen features": (
            ConstrainedNeuralClassifier(**shared),
            {"alpha_w": [3e-4, 1e-3]},
            frame(np.vstack([train[1], dev[1]])),
            frame(test[1]),
        ),
        "fine-tuned": (
            ConstrainedNeuralClassifier(
                module=MentionTyper, alpha_w=5e-3, max_epochs=4, **shared
            ),
            {
                "optimizer__param_groups": [
                    [("encoder.*", {"lr": x})] for x in (5e-5, 2e-4)
                ]
            },
            SliceDict(
                **{k: np.concatenate([x, dev[0][k]]) for k, x in train[0].items()}
            ),
            test[0],
        ),
    }
    for name, (model, grid, X, X_test) in contenders.items():
        scoring = {"exact": "accuracy", "violations": make_violation_scorer()}
        search = GridSearchCV(
            model, grid, cv=split, scoring=scoring, refit="exact", error_score="raise"
        ).fit(X, Y)
        best = search.best_estimator_
        predicted = best.predict(X_test)
        rows.append(
            {
                "model": name,
                "exact match": f"{100 * (predicted == test[2]).all(1).mean():.1f}",
                "violations": violation_report(best, X_test).total,
            }
        )
    print_table(rows)
    best.save(CACHE / "typer.skc", optimizer_state=False)
    np.savez(CACHE / "typer.npz", predicted=predicted, **X_test)
    subprocess.run([sys.executable, __file__, "reopen"], check=True)


def reopen():
    model = load(
        CACHE / "typer.skc", module=MentionTyper, constraints=short_names_are_no_art
    )
    X = dict(np.load(CACHE / "typer.npz"))
    predicted = X.pop("predicted")
    print("The same in a new process:", (model.predict(X) == predicted).all())


class Images(torch.utils.data.Dataset):
    """Noise with a bright row, drawn when it is asked for, and mirrored at random."""

    def __init__(self, size):
        self.y = np.arange(size) % 10

    def __len__(self):
        return len(self.y)

    def __getitem__(self, i):
        image = torch.rand(3, 32, 32)
        image[:, 3 * self.y[i]] += 1
        return image.flip(2) if torch.rand(()) < 0.5 else image, self.y[i]


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 49, 10),
    )


def ours(dataset, y, epochs):
    return ConstrainedNeuralClassifier(
        module=cnn, max_epochs=epochs, batch_size=128
    ).fit(dataset, y)


def memory(size):
    import resource

    model = ours(Images(int(size)), None, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{size} images: {peak:.0f} MB at the peak, accuracy {model.score(Images(500)):.2f}"
    )


def images():
    for size in ("10000", "100000"):
        subprocess.run([sys.executable, __file__, "memory", size], check=True)
    dataset = Images(5000)
    peer = NeuralNetClassifier(
        cnn,
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=1e-3,
        max_epochs=3,
        batch_size=128,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    )
    times = race(
        {
            "NeuralNetClassifier": lambda: peer.fit(dataset, dataset.y),
            "ours": lambda: ours(dataset, dataset.y, 3),
            "ours, y from the pairs": lambda: ours(dataset, None, 3),
        },
        3,
    )
    print_table([{"fit": k, "seconds": f"{x:.2f}"} for k, x in times.items()])


if __name__ == "__main__":
    torch.set_num_threads(1)
    globals()[sys.argv[1]](*sys.argv[2:])
