"""The experiment of Nandwani et al. on semantic roles, with 1% of the labels.

Usage: python paper_roles.py [time]
"""

import sys

from common import SEEDS, print_table, race, remembered, spread, tuned
from tagging import SRL, SRL_EPOCHS, run_srl
from tagging_data import srl_rules, srl_split

from sklearn_constrained import ConstrainedSequenceTagger

ROWS = {
    "B": "no rules",
    "CL": "multipliers",
    "SCL": "multipliers + teacher",
    "CL, adaptive": "multipliers",
    "default": "default",
    "default, unlabelled": "default + unlabelled",
}
# A numeric rate turns the teacher off, so SCL is Algorithm 1 with unlabelled sentences.
GRIDS = {
    "B": {"alpha_w": [0.005, 0.002, 0.01]},
    "CL": {"alpha_lambda": [0.01, 0.1, 1.0, 10.0], "alpha_w": [0.005, 0.002, 0.01]},
    "SCL": {
        "alpha_lambda": [0.003, 0.03, 0.3],
        "warmup": [0.3, 0.6],
        "d": [0, 1],
        "beta": [0.0, 0.01],
    },
}


def accuracy():
    rows = []
    for row, scenario in ROWS.items():
        settings = {}
        if row in GRIDS:
            settings = tuned(run_srl, (scenario, 0.01, 0, "dev"), GRIDS[row], "F1")
        runs = [
            remembered(run_srl, scenario, 0.01, seed, "test", **settings)
            for seed in SEEDS
        ]
        rows.append(
            {"": f"{row} {settings}"} | {key: spread(runs, key) for key in runs[0]}
        )
    print_table(rows)


def time():
    (X, y, _), new = srl_split("train", 0.01), srl_split("test")[0]
    tagger = ConstrainedSequenceTagger(
        max_epochs=SRL_EPOCHS[0.01], random_state=0, **SRL
    ).fit(X, y)
    rules = srl_rules(y)
    tagger.set_params(constraints=rules)
    times = race(
        {
            x: lambda x=x: tagger.set_params(inference=x).predict(new)
            for x in ("argmax", "constrained")
        },
        3,
    )
    print_table(
        [
            {"inference": x, "ms a sentence": f"{1000 * t / len(new):.2f}"}
            for x, t in times.items()
        ]
    )


if __name__ == "__main__":
    time() if sys.argv[1:] == ["time"] else accuracy()
