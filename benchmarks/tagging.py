"""The paper's SRL and NER experiments."""

import sys
import time

from common import SEEDS, print_table, remembered, spread
from crf import crf_f1
from tagging_data import ENGLISH, HUNGARIAN, ner_rules, ner_splits, srl_rules, srl_split

from sklearn_constrained import ConstrainedSequenceTagger
from sklearn_constrained.metrics import violation_report

# Chosen on dev data for the baseline, and shared by all scenarios.
SRL = {"features": ["form", "predicate"], "batch_size": 12, "alpha_w": 0.005}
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


def compare(scenario, labelled, unlabelled, test, rules, **params):
    tagger = ConstrainedSequenceTagger(
        constraints=None if scenario == "B" else rules, warmup=0.3, **params
    )
    tagger.fit(*labelled, X_unlabeled=unlabelled if scenario == "SCL" else None)
    results = {}
    for inference in ("argmax", "constrained"):
        tagger.set_params(constraints=rules, inference=inference)
        violations = violation_report(tagger, test[0]).total
        start = time.process_time()
        f1 = 100 * tagger.score(*test)
        results[inference] = {
            "F1": f1,
            "violations": violations,
            "CPU seconds": time.process_time() - start,
        }
    return results


def run_srl(scenario, share, seed, split, **params):
    X, y, unlabelled = srl_split("train", share, seed)
    return compare(
        scenario,
        (X, y),
        unlabelled,
        srl_split(split)[:2],
        srl_rules(y),
        random_state=seed,
        **params,
    )


def run_ner(scenario, name, size, seed, split, **params):
    labelled, unlabelled, held = ner_splits(name, size, seed)
    if scenario == "CRF":
        return {"argmax": {"F1": crf_f1(*labelled, *held[split])}}
    return compare(
        scenario,
        labelled,
        unlabelled,
        held[split],
        ner_rules(labelled[1]),
        random_state=seed,
        **params,
    )


def print_scenarios(title, runs):
    rows = []
    for inference, suffix in (("argmax", ""), ("constrained", "+CI")):
        for scenario, results in runs.items():
            if inference in results[0]:
                own = [result[inference] for result in results]
                figures = {
                    key: spread(own, key, int(key != "violations")) for key in own[0]
                }
                rows.append({title: scenario + suffix, **figures})
    print_table(rows)


def srl(shares=SRL_EPOCHS):
    for share in shares:
        params = SRL | {"max_epochs": SRL_EPOCHS[share]}
        runs = {
            scenario: [
                remembered(run_srl, scenario, share, seed, "test", **params)
                for seed in SEEDS
            ]
            for scenario in ("B", "CL", "SCL")
        }
        print_scenarios(f"SRL, {share:.0%}", runs)


def ner(cases=NER_EPOCHS):
    for name, size in cases:
        params = NER | {"max_epochs": NER_EPOCHS[name, size]}
        runs = {
            scenario: [
                remembered(run_ner, scenario, name, size, seed, "test", **params)
                for seed in SEEDS
            ]
            for scenario in ("CRF", "B", "SCL")
        }
        print_scenarios(f"{name}, {size}", runs)


if __name__ == "__main__":
    for experiment in sys.argv[1:] or ["srl", "ner"]:
        globals()[experiment]()
