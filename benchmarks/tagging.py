"""Semantic roles and named entities: each way to use rules, beside only enforcing them.

Usage: python tagging.py [srl] [ner] [encoder]
"""

import sys
import warnings

from common import SEEDS, calibration_error, print_table, remembered, spread
from crf import crf_f1
from scenarios import use_scenario
from tagging_data import (
    ENGLISH,
    HUNGARIAN,
    gold_spans,
    ner_rules,
    ner_splits,
    srl_rules,
    srl_split,
)

from sklearn_constrained import ConstrainedSequenceTagger
from sklearn_constrained.constraints import ValidTransitions
from sklearn_constrained.metrics import violation_report

# Chosen on dev data for the baseline, and shared by all scenarios.
SRL = {
    "features": ["form", "predicate"],
    "batch_size": 12,
    "alpha_w": 0.005,
    "warmup": 0.3,
}
NER = {
    "module_params": {"n_layers": 1, "dropout": 0.5},
    "batch_size": 16,
    "alpha_w": 0.005,
}
SRL_EPOCHS = {0.01: 30, 0.05: 7}
USUAL = ["no rules", "default", "default + unlabelled"]


def compare(scenario, labelled, unlabelled, test, rules, **params):
    tagger = ConstrainedSequenceTagger(**params)
    uses_unlabelled = use_scenario(tagger, scenario, rules)
    # Some gold spans break the boundary rule.
    with warnings.catch_warnings(action="ignore"):
        tagger.fit(*labelled, X_unlabeled=unlabelled if uses_unlabelled else None)
    results = {}
    if tagger.inference == "argmax":
        results["violations"] = violation_report(
            tagger, test[0], constraints=rules
        ).total
        results["F1"] = 100 * tagger.score(*test)
    tagger.set_params(constraints=rules, inference="constrained")
    results["enforced"] = 100 * tagger.score(*test)
    return results | (span_calibration(tagger, *test) if scenario in USUAL else {})


def span_calibration(tagger, X, y):
    confidence, is_right = [], []
    for spans, tags in zip(tagger.predict_spans(X[:2500]), y, strict=False):
        tags = tags["ner"] if isinstance(tags, dict) else tags
        gold = gold_spans(tags)
        confidence += [span.probability for span in spans]
        is_right += [(span.label, span.start, span.end) in gold for span in spans]
    return {"calibration error": 100 * calibration_error(confidence, is_right)}


def run_srl(scenario, share, seed, split, **params):
    X, y, unlabelled = srl_split("train", share, seed)
    params = SRL | {"max_epochs": SRL_EPOCHS[share], "random_state": seed} | params
    return compare(
        scenario, (X, y), unlabelled, srl_split(split)[:2], srl_rules(y), **params
    )


def run_ner(scenario, name, size, seed, split, **params):
    labelled, unlabelled, held = ner_splits(name, size, seed)
    if scenario == "CRF":
        return {"F1": crf_f1(*labelled, *held[split])}
    params = NER | {"max_epochs": 30, "random_state": seed} | params
    return compare(
        scenario, labelled, unlabelled, held[split], ner_rules(labelled[1]), **params
    )


def table(title, run, case, scenarios):
    rows = []
    for scenario in scenarios:
        runs = [remembered(run, scenario, *case, seed, "test") for seed in SEEDS]
        figures = {key: spread(runs, key, int(key != "violations")) for key in runs[0]}
        rows.append({title: scenario, **figures})
    print_table(rows)


def srl():
    table("SRL, 5%", run_srl, [0.05], USUAL[:2])


def ner():
    for name in (HUNGARIAN, ENGLISH):
        table(name, run_ner, [name, 400], ["CRF", *USUAL])


def run_encoder(encoder, seed):
    (X, y), _, held = ner_splits(ENGLISH, 200, seed)
    X_test, y_test = (part[::4] for part in held["test"])
    tagger = ConstrainedSequenceTagger(
        constraints=ValidTransitions(), encoder=encoder, random_state=seed
    )
    return {
        "F1": 100
        * tagger.fit(X, [x["ner"] for x in y]).score(X_test, [x["ner"] for x in y_test])
    }


def encoder():
    runs = {
        x: [remembered(run_encoder, x, seed) for seed in SEEDS]
        for x in (None, "google-bert/bert-base-cased")
    }
    print_table([{"encoder": name, "F1": spread(x, "F1")} for name, x in runs.items()])


if __name__ == "__main__":
    for experiment in sys.argv[1:] or ["srl", "ner", "encoder"]:
        globals()[experiment]()
