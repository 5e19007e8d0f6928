"""Beyond a limit comes a quick refusal, and not a machine without memory."""

import subprocess
import sys

import pytest
from examples import make_chunks, tagger

from sklearn_constrained._tasks.tagger.structures import tags
from sklearn_constrained.constraints import TrainOnly

SCRIPT = """
import resource
import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn_constrained import *
from sklearn_constrained.constraints import Column

ConstrainedNeuralClassifier(max_epochs=1).fit([[0], [1]], [0, 1])
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
fits = [
    lambda: ConstrainedRegressor(DummyRegressor(), constraints=Column(0) >= 0).fit(
        np.eye(2), np.eye(2, 100_000)
    ),
    lambda: ConstrainedNeuralClassifier(
        constraints="usually(0 > 0 -> 1)", label_names=list(range(2000))
    ).fit(np.zeros((1_000_000, 1)), None),
]
for fit in fits:
    try:
        fit()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc")
@pytest.mark.slow
def test_too_much_is_refused_under_a_cap_on_memory():
    numbers, votes = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], text=True
    ).splitlines()
    assert "5,000 outputs can be enforced" in numbers
    assert "too few for 1,000,000 rows" in votes


def test_a_tagger_refuses_rules_on_too_many_combinations_of_tags(monkeypatch):
    monkeypatch.setattr(tags, "MAX_STATES", 2)
    with pytest.raises(ValueError, match="too many combinations of tags"):
        tagger(constraints="valid_transitions()").fit(*make_chunks(4))
    trained = tagger(constraints=TrainOnly("valid_transitions()")).fit(*make_chunks(4))
    assert len(trained.multipliers_)
