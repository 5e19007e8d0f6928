"""Semantic roles and named entities: each way to use rules, beside only enforcing them.

Usage: python tagging.py [srl] [ner]
"""

import sys
import warnings

from common import SEEDS, calibration_error, print_table, remembered, spread
from crf import crf_f1
from scenarios import SCENARIOS, best_on_dev, use_scenario
from tagging_data import ENGLISH, HUNGARIAN, ner_rules, ner_splits, srl_rules, srl_split

from sklearn_constrained import ConstrainedSequenceTagger
from sklearn_constrained.constraints.spans._tag_schemes import spans_of, split_tags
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
SRL_EPOCHS = {0.01: 30, 0.05: 7, 0.1: 4}
NER_EPOCHS = {
    (HUNGARIAN, 400): 30,
    (HUNGARIAN, 1600): 10,
    (HUNGARIAN, 6400): 8,
    (ENGLISH, 400): 30,
    (ENGLISH, 1600): 30,
}


def compare(scenario, labelled, unlabelled, test, rules, strength=None, **params):
    tagger = ConstrainedSequenceTagger(**params)
    uses_unlabelled = use_scenario(tagger, scenario, rules, strength)
    # Some gold spans break the boundary rule, and AtMostOnce is never summed over.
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
    is_calibrated = scenario in ("no rules", "default", "default + unlabelled")
    return results | (span_calibration(tagger, *test) if is_calibrated else {})


def span_calibration(tagger, X, y):
    confidence, is_right = [], []
    for spans, tags in zip(tagger.predict_spans(X[:2500]), y, strict=False):
        tags = tags["ner"] if isinstance(tags, dict) else tags
        gold = spans_of(list(map(split_tags(tags).get, tags)))
        confidence += [span.probability for span in spans]
        is_right += [(span.label, span.start, span.end - 1) in gold for span in spans]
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
    params = NER | {"max_epochs": NER_EPOCHS[name, size], "random_state": seed} | params
    return compare(
        scenario, labelled, unlabelled, held[split], ner_rules(labelled[1]), **params
    )


def table(title, run, case, scenarios):
    rows = []
    for scenario in scenarios:
        tuned = best_on_dev(run, scenario, *case)
        runs = [
            remembered(run, scenario, *case, seed, "test", **tuned) for seed in SEEDS
        ]
        figures = {key: spread(runs, key, int(key != "violations")) for key in runs[0]}
        rows.append({title: f"{scenario} {tuned.get('strength', '')}", **figures})
    print_table(rows)


def srl():
    table("SRL, 1%", run_srl, [0.01], SCENARIOS)
    table("SRL, 5%", run_srl, [0.05], ["no rules", "default", "default + unlabelled"])
    table("SRL, 10%", run_srl, [0.1], ["no rules", "default"])


def ner():
    for name, size in sorted(NER_EPOCHS, key=lambda case: case[1]):
        scenarios = [
            "CRF",
            "no rules",
            *["multipliers + teacher"] * (size == 400),
            "default",
            "default + unlabelled",
        ]
        table(f"{name}, {size}", run_ner, [name, size], scenarios)


if __name__ == "__main__":
    for experiment in sys.argv[1:] or ["srl", "ner"]:
        globals()[experiment]()
