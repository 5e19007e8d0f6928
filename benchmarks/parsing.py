"""Parser accuracy by the official scorer: treebanks, losses and tree rules."""

import io
import resource
import sys
import time

import torch
from common import SEEDS, data_folder, print_table, remembered, spread
from udtools import udeval

from sklearn_constrained import StructuredSVMParser, constraints
from sklearn_constrained.datasets import read_conllu, write_conllu
from sklearn_constrained.metrics import attachment_scores, violation_report

EWT, WOLOF = "ud_english_ewt", "ud_wolof_wtb"
WITH_UPOS = {"features": ["form", "upos"]}
LARGER = {"hidden_size": 200, "n_layers": 3}
TUNED_WITH_UPOS = WITH_UPOS | {"module_params": LARGER, "max_epochs": 30}
TUNED_WORDS_ONLY = {
    "module_params": LARGER | {"dropout": 0.4, "word_dropout": 1.0},
    "rescaling": "margin",
    "max_epochs": 36,
}
BERT = {"encoder": "google-bert/bert-base-cased", "max_epochs": 12}
LENGTHS = {"1-15": range(1, 16), "16-30": range(16, 31), "31+": range(31, 2000)}
LOSSES = {
    "log loss": {"rescaling": None},
    "margin": {"rescaling": "margin"},
    "slack": {"rescaling": "slack"},
    "slack, exact": {"rescaling": "slack", "slack_search": "exact"},
    "slack-margin": {},
}


def read(treebank, split):
    return read_conllu(data_folder(treebank) / f"{split}.conllu.gz")


def official_scores(sentences, gold, predicted):
    def load(trees):
        file = io.StringIO()
        write_conllu(file, sentences, trees)
        file.seek(0)
        return udeval.load_conllu(file, "memory", {})

    scores = udeval.evaluate(load(gold), load(predicted))
    return {name: 100 * scores[name].f1 for name in ("LAS", "UAS")}


def evaluate(parser, treebank, split):
    sentences, gold = read(treebank, split)
    predicted = parser.predict(sentences)
    scores = official_scores(sentences, gold, predicted)
    for name, lengths in LENGTHS.items():
        within = [tree if len(tree) in lengths else None for tree in gold]
        if any(within):
            scores[name] = 100 * attachment_scores(within, predicted).las
    return scores


def train(treebank, seed, **params):
    data = read(treebank, "train")
    start = time.perf_counter()
    parser = StructuredSVMParser(random_state=seed, **params).fit(*data)
    return {
        "seconds": time.perf_counter() - start,
        "threads": torch.get_num_threads(),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "epochs": parser.n_iter_,
        "oracle calls": parser.history_[-1].get("oracle_calls", 0),
        **{split: evaluate(parser, treebank, split) for split in ("dev", "test")},
    }


def train_with_rules(treebank, seed, split, use_rules, n_sentences, **params):
    rules = [
        constraints.UniqueDependent(["nsubj", "obj", "iobj", "csubj", "ccomp"]),
        constraints.Leaf(["punct"]),
    ]
    sentences, trees = read(treebank, "train")
    parser = StructuredSVMParser(
        constraints=rules if use_rules else None, random_state=seed, **params
    )
    parser.fit(
        sentences[:n_sentences],
        trees[:n_sentences],
        X_unlabeled=sentences[n_sentences:] or None,
    )
    results = {}
    for inference in ("argmax", "constrained"):
        parser.set_params(constraints=rules, inference=inference)
        report = violation_report(parser, *read(treebank, split))
        results[inference] = evaluate(parser, treebank, split) | {
            "violations": report.total,
            "gold violations": sum(row.gold for row in report.values()),
        }
    return results


def default_run():
    """Run this alone, on two threads, for its time and memory."""
    print(remembered(train, EWT, 0, **WITH_UPOS))


def treebanks():
    rows = []
    for name, treebank, seeds, params in [
        ("Wolof, UPOS", WOLOF, SEEDS, WITH_UPOS),
        ("Vietnamese, UPOS", "ud_vietnamese_vtb", SEEDS, WITH_UPOS),
        ("Latin, UPOS", "ud_latin_circse", SEEDS, WITH_UPOS),
        ("EWT, UPOS", EWT, [0], WITH_UPOS),
        ("EWT, UPOS, tuned", EWT, [0], TUNED_WITH_UPOS),
        ("EWT, words only", EWT, [0], {}),
        ("EWT, words only, tuned", EWT, [0], TUNED_WORDS_ONLY),
        ("EWT, words only, BERT", EWT, [0], BERT),
    ]:
        runs = [remembered(train, treebank, s, **params)["test"] for s in seeds]
        rows.append({"": name} | {key: spread(runs, key) for key in ("LAS", "UAS")})
    print_table(rows)


def losses():
    for treebank, budget in [(WOLOF, {}), (EWT, {"max_epochs": 6})]:
        rows = []
        for name, loss in LOSSES.items():
            params = WITH_UPOS | loss | budget
            runs = [remembered(train, treebank, seed, **params) for seed in SEEDS]
            tests = [run["test"] for run in runs]
            scores = {key: spread(tests, key) for key in tests[0]}
            rows.append(
                {treebank: name, **scores, "calls": spread(runs, "oracle calls")}
            )
        print_table(rows)


def tree_rules():
    rows, params = [], WITH_UPOS | {"max_epochs": 20}
    for use_rules in (False, True):
        runs = [
            remembered(train_with_rules, EWT, seed, "test", use_rules, 500, **params)
            for seed in SEEDS
        ]
        for inference in runs[0]:
            results = [run[inference] for run in runs]
            keys = "LAS", "violations", "gold violations"
            scores = {key: spread(results, key) for key in keys}
            rows.append(
                {"trained on rules": use_rules, "inference": inference, **scores}
            )
    print_table(rows)


if __name__ == "__main__":
    for table in sys.argv[1:] or ["default_run", "treebanks", "losses", "tree_rules"]:
        globals()[table]()
