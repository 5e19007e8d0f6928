"""The claims of Choi and Stratos on the scale of costs, and a callable under each loss."""

import numpy as np
from common import SEEDS, print_table, remembered, spread
from parsing import VIETNAMESE, WITH_UPOS, WOLOF, read

from sklearn_constrained import StructuredSVMParser
from sklearn_constrained.metrics import las_score

RESCALINGS = ["margin", "slack", "slack-margin"]
UNEVEN = {"nsubj": 100, "obj": 100, "root": 100}
N_SENTENCES, EPOCHS = 400, 10


def run(treebank, rescaling, cost, seed, split="test", **params):
    train, (sentences, gold) = read(treebank, "train"), read(treebank, split)
    parser = StructuredSVMParser(
        rescaling=rescaling,
        cost=cost,
        max_epochs=EPOCHS,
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
    scales()
    uneven()
