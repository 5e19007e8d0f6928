"""Rules as functions on three tasks: ignored, trained on, and enforced.

Usage: python functions.py [dev | time]
"""

import copy
import sys
import warnings

import hmc_data
import numpy as np
import torch
from common import SEEDS, print_table, race, remembered, spread
from parsing import WITH_UPOS, WOLOF, read
from tagging import NER
from tagging_data import HUNGARIAN, ner_splits

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedSequenceTagger,
    StructuredSVMParser,
)
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import violation_report

WAYS = ["no rules", "default", 1.0, 10.0, "built-in"]


def labels(seed, split):
    """Return a model, its data, three functions, and the same as built-in rules."""
    data = hmc_data.load("ImCLEF07A", "valid" if split == "dev" else split)
    children, parents = map(list, zip(*data.edges, strict=True))
    tops, inner = sorted(set(data.labels) - set(children)), sorted(set(parents))
    families = torch.tensor([[float(x == y) for y in inner] for x in parents])

    def one_at_the_top(p):
        return (p[tops].sum(1) - 1).abs()

    def children_need_parents(p):
        return p[children] @ families.to(p.tensor) - p[inner]

    def parents_need_a_child(p):
        return p[inner] - p[children] @ families.to(p.tensor)

    rows = np.random.default_rng(seed).permutation(len(data.X))[:2000]
    return (
        ConstrainedNeuralClassifier(label_names=data.labels, max_epochs=40),
        (data.X[rows], data.Y[rows]),
        (data.X_eval, data.Y_eval),
        [one_at_the_top, children_need_parents, parents_need_a_child],
        [c.Hierarchy(data.edges, exhaustive=True, exclusive=True), c.ExactlyOne(tops)],
    )


def tags(seed, split):
    (X, y), _, held = ner_splits(HUNGARIAN, 400, seed)
    types = ["PER", "LOC", "ORG", "MISC"]
    begins, insides = ([f"{x}-{kind}" for kind in types] for x in "BI")

    def no_inside_at_the_start(p):
        return p[insides][:, 0]

    def insides_follow_their_type(p):
        return p[insides][:, 1:] - p[begins][:, :-1] - p[insides][:, :-1]

    def names_begin_with_a_capital(p):
        return p[begins].sum(-1) * p.mask('not shape == "upper"')

    def prepared(X, y):
        shapes = (
            ["upper" if x[0].isupper() else "other" for x in own.field("form")]
            for own in X
        )
        return [x.with_fields(shape=own) for x, own in zip(X, shapes, strict=True)], [
            x["ner"] for x in y
        ]

    return (
        ConstrainedSequenceTagger(max_epochs=30, **NER),
        prepared(X, y),
        prepared(*held[split]),
        [no_inside_at_the_start, insides_follow_their_type, names_begin_with_a_capital],
        [
            c.ValidTransitions(),
            c.Implies(c.AnyOf(begins), c.Column("shape") == "upper"),
        ],
    )


def one_subject_and_object(p):
    return p[["nsubj", "obj"]].sum(1) - 1


def punctuation_has_no_dependent(p):
    return p.tensor * p.head_mask('upos == "PUNCT"')


def adpositions_come_first(p):
    return (p["case"] * p.mask('upos == "ADP"') * (p.distance < 0)).sum(-1)


def trees(seed, split):
    train = read(WOLOF, "train")
    rows = np.random.default_rng(seed).permutation(len(train[0]))[:200]
    return (
        StructuredSVMParser(**WITH_UPOS),
        [[part[i] for i in rows] for part in train],
        read(WOLOF, split),
        [one_subject_and_object, punctuation_has_no_dependent, adpositions_come_first],
        None,
    )


def run(task, way, seed, split, **params):
    """Enforced functions get no multiplier, so that their fit is the one without rules."""
    model, train, test, functions, built_in = globals()[task](seed, split)
    # TrainOnly leaves out the decision layer, which has its own script.
    penalised = [*map(c.TrainOnly, functions)] if task == "labels" else functions
    rules = {"no rules": None, "built-in": built_in}.get(way, penalised)
    model.set_params(constraints=rules, random_state=seed, **params)
    with warnings.catch_warnings(action="ignore"):
        model.set_params(alpha_lambda=way if isinstance(way, float) else "auto").fit(
            *train
        )

    def figures(prefix):
        report = violation_report(model, test[0], constraints=functions)
        invalid = 100 * report.n_violating / report.n_samples
        return {
            f"{prefix}score": 100 * model.score(*test),
            f"{prefix}% invalid": invalid,
        }

    results = figures("") | {"largest multiplier": model.multipliers_.max(initial=0)}
    if way == "no rules":
        model.set_params(constraints=functions, inference="constrained")
        results |= figures("enforced: ")
    return results


def accuracy(split):
    for task in ("labels", "tags", "trees"):
        rows = []
        for way in WAYS[: -1 if task == "trees" else None]:
            runs = [remembered(run, task, way, seed, split) for seed in SEEDS]
            rows.append({task: way} | {key: spread(runs, key) for key in runs[0]})
        print_table(rows)


def enforcing():
    rows = []
    for task in (labels, trees):
        model, train, (X, _), functions, _ = task(0, "test")
        model.set_params(random_state=0).fit(*train)
        ruled = copy.copy(model).set_params(
            constraints=functions, inference="constrained"
        )
        times = race(
            {
                "free": lambda m=model, X=X: m.predict(X),
                "enforced": lambda m=ruled, X=X: m.predict(X),
            }
        )
        rows.append(
            {"ms a sample": task.__name__}
            | {k: f"{1000 * x / len(X):.3f}" for k, x in times.items()}
        )
    print_table(rows)


if __name__ == "__main__":
    if sys.argv[1:] == ["time"]:
        torch.set_num_threads(1)
        enforcing()
    else:
        accuracy((sys.argv[1:] or ["test"])[0])
