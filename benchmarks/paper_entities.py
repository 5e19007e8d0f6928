"""The experiment of Nandwani et al. on named entities, at five sizes of the training set.

One network tags entities and parts of speech. An entity tag implies its parts of speech, as in
the paper. Few predictions break that alone, so a proper noun also implies an entity.
This also draws docs/entities.png.
"""

import warnings
from pathlib import Path

import numpy as np
from common import DEVICE, SEEDS, print_table, remembered, spread, tuned
from matplotlib import pyplot
from tagging import NER
from tagging_data import HUNGARIAN, ner_rules, ner_splits

from sklearn_constrained import ConstrainedSequenceTagger
from sklearn_constrained.metrics import violation_report

# The epochs for each number of labelled sentences.
EPOCHS = {100: 60, 200: 40, 400: 25, 800: 15, 1600: 10}
GRIDS = {
    "B": {"alpha_w": [0.005, 0.002, 0.01, 0.02]},
    "CL": {"alpha_lambda": [0.1, 1.0, 10.0, 100.0]},
    "SCL": {"alpha_lambda": [0.1, 1.0, 10.0, 100.0]},
}


def run(row, size, seed, split, **params):
    (X, y), unlabelled, held = ner_splits(HUNGARIAN, size, seed)
    rules = ner_rules(y, kinds=["entity", "proper"])
    tagger = ConstrainedSequenceTagger(
        constraints=None if row == "B" else rules,
        inference="argmax",
        # Only the rule learns from the unlabelled sentences, as in the paper.
        word_vectors=0,
        warmup=0.3,
        max_epochs=EPOCHS[size],
        device=DEVICE,
        random_state=seed,
        **NER | params,
    )
    with warnings.catch_warnings(action="ignore"):
        tagger.fit(X, y, X_unlabeled=unlabelled if row == "SCL" else None)
    X_new, y_new = held[split]
    results = {
        "violations": violation_report(tagger, X_new, constraints=rules).total,
        "F1": 100 * tagger.score(X_new, y_new),
    }
    tagger.set_params(constraints=rules, inference="constrained")
    return results | {"F1, +CI": 100 * tagger.score(X_new, y_new)}


def draw(runs):
    """Draw the paper's two curves. A gain is over B on the same sentences."""

    def values(row, key):
        return np.array([[x[key] for x in runs[row, size]] for size in EPOCHS])

    def curve(ax, by_seed, **style):
        errors = by_seed.std(1, ddof=1)
        ax.errorbar(
            list(EPOCHS), by_seed.mean(1), errors, marker=".", capsize=2, **style
        )

    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    gains, violations = axes
    baseline = values("B", "F1")
    for row, color in zip(GRIDS, ["0.5", "C0", "C1"], strict=True):
        curve(gains, values(row, "F1") - baseline, color=color, label=row)
        enforced = values(row, "F1, +CI") - baseline
        curve(gains, enforced, color=color, label=f"{row}+CI", linestyle="--")
        curve(violations, values(row, "violations"), color=color)
    for ax, title in zip(axes, ["Gain in F1 over B", "Violations"], strict=True):
        ax.set(title=title, xscale="log", xlabel="Labelled sentences")
        ax.set_xticks(list(EPOCHS), list(EPOCHS))
        ax.minorticks_off()
    figure.legend(loc="outside right center")
    figure.savefig(Path(__file__).parents[1] / "docs" / "entities.png", dpi=100)


def main():
    # Settings are chosen at 400 sentences, on dev data. All rows take the learning rate of B.
    runs = {}
    shared = {}
    for row, grid in GRIDS.items():
        settings = tuned(run, (row, 400, 0, "dev"), grid, "F1", start=shared)
        shared = {"alpha_w": settings["alpha_w"]}
        for size in EPOCHS:
            runs[row, size] = [
                remembered(run, row, size, seed, "test", **settings) for seed in SEEDS
            ]
    print_table(
        [
            {"": f"{row}, {size}"} | {key: spread(own, key) for key in own[0]}
            for (row, size), own in runs.items()
        ]
    )
    draw(runs)


if __name__ == "__main__":
    main()
