"""The claims of Choi and Stratos: on a large treebank, and on the scale of costs.

Usage: python paper_slack.py [large_treebank | scales | uneven ...]
"""

import sys

import numpy as np
from common import DEVICE, SEEDS, print_table, remembered, spread
from parsing import EWT, VIETNAMESE, WITH_UPOS, WOLOF, official_scores, read

from sklearn_constrained import StructuredSVMParser
from sklearn_constrained.metrics import las_score

RESCALINGS = ["margin", "slack", "slack-margin"]
UNEVEN = {"nsubj": 100, "obj": 100, "root": 100}
N_SENTENCES, EPOCHS = 400, 10
# The network of Kiperwasser and Goldberg. They update after each sentence, which is slow.
PAPER = WITH_UPOS | {
    "arc_scorer": "mlp",
    "decoder": "eisner",
    "module_params": {
        "character_dim": 0,
        "feature_dim": 25,
        "hidden_size": 125,
        "dropout": 0.0,
    },
    "batch_size": 16,
    "alpha_w": 0.001,
    "max_epochs": 14,
    "device": DEVICE,
}


def run_on_ewt(rescaling, seed):
    parser = StructuredSVMParser(rescaling=rescaling, random_state=seed, **PAPER)
    parser.fit(*read(EWT, "train"))
    results = {"oracle calls": parser.history_[:, "oracle_calls"]}
    for split in ("train", "test"):
        sentences, gold = read(EWT, split)
        scores = official_scores(sentences, gold, parser.predict(sentences))
        results |= {f"{split} {name}": score for name, score in scores.items()}
    return results


def large_treebank():
    runs = {x: [] for x in RESCALINGS}
    for seed in SEEDS:
        for rescaling, own in runs.items():
            own.append(remembered(run_on_ewt, rescaling, seed))
    keys = "test LAS", "test UAS", "train UAS"
    print_table(
        [{"": name} | {x: spread(own, x) for x in keys} for name, own in runs.items()]
    )
    calls = {
        name: np.mean([x["oracle calls"] for x in own], 0) for name, own in runs.items()
    }
    print_table(
        [
            {"oracle calls in epoch": epoch + 1}
            | {name: f"{own[epoch]:.1f}" for name, own in calls.items()}
            for epoch in range(PAPER["max_epochs"])
        ]
    )


def run(treebank, rescaling, cost, seed, split="test", **params):
    train, (sentences, gold) = read(treebank, "train"), read(treebank, split)
    parser = StructuredSVMParser(
        rescaling=rescaling,
        cost=cost,
        max_epochs=EPOCHS,
        device=DEVICE,
        random_state=seed,
        **WITH_UPOS | params,
    )
    predicted = parser.fit(*(part[:N_SENTENCES] for part in train)).predict(sentences)
    pairs = zip(gold, predicted, strict=True)
    is_wrong = np.concatenate([np.not_equal(a.heads, b.heads) for a, b in pairs])
    prices = [
        UNEVEN.get(name.partition(":")[0], 1)
        for tree in gold
        for name in tree.relations
    ]
    return {
        "LAS": 100 * las_score(gold, predicted),
        "uneven cost a word": float(np.mean(prices * is_wrong)),
    }


def figure(key, *arguments, digits=1, **params):
    return spread(
        [remembered(run, *arguments, seed, **params) for seed in SEEDS], key, digits
    )


def scales():
    for treebank in (WOLOF, VIETNAMESE):
        print_table(
            [
                {treebank: cost}
                | {x: figure("LAS", treebank, x, cost) for x in RESCALINGS}
                for cost in (0.01, 1, 100)
            ]
        )


def uneven():
    for key in ("uneven cost a word", "LAS"):
        print_table(
            [
                {key: cost}
                | {x: figure(key, WOLOF, x, cost, digits=2) for x in RESCALINGS}
                for cost in (1, UNEVEN)
            ]
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["large_treebank", "scales", "uneven"]:
        globals()[name]()
