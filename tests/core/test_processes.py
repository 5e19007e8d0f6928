import os
import pickle
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from examples import animal_classifier, assert_same_state, make_animals
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_constrained import load
from sklearn_constrained.metrics import make_violation_scorer

SCRIPT = Path(__file__).with_name("torchrun_script.py")


def python(*arguments):
    env = os.environ | {
        "PYTHONPATH": str(SCRIPT.parents[1]),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    return subprocess.run(
        [sys.executable, *arguments],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
    )


def torchrun(*arguments):
    options = (
        "--nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 "
        "--local-addr=127.0.0.1"
    )
    return python("-m", "torch.distributed.run", *options.split(), SCRIPT, *arguments)


@pytest.mark.slow
def test_two_processes_equal_one_with_the_doubled_batch(tmp_path):
    result = torchrun("fit", tmp_path)
    assert result.returncode == 0, result.stderr
    first, second = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    for kind, model in first.items():
        assert model.multipliers_.any()
        assert_same_state(model, second[kind])
        alone = runpy.run_path(SCRIPT)["fit"](kind, batch_size=4)
        assert_same_state(model, alone, tolerance=2e-3)
        assert model.history_[:, "violations"] == alone.history_[:, "violations"]


@pytest.mark.slow
def test_two_processes_find_the_same_decision_layer(tmp_path):
    result = torchrun("layer", tmp_path)
    assert result.returncode == 0, result.stderr
    first, second = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    has_layer, predicted = first
    assert has_layer
    assert first == second
    assert sum(sum(row) != 1 for row in predicted) <= 2


@pytest.mark.slow
def test_a_dead_worker_fails_the_fit(tmp_path):
    assert torchrun("die", tmp_path).returncode != 0
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_killed_process_is_resumed_by_a_new_one(tmp_path):
    script = """
import os, sys
from examples import make_task
from skorch.callbacks import Callback

class Kill(Callback):
    def on_batch_end(self, net, **kwargs):
        if sys.argv[2] == str(len(net.history)):
            os.kill(os.getpid(), 9)

model, X, y = make_task("parser")
model.set_params(max_epochs=3, callbacks=[Kill()], checkpoint_dir=sys.argv[1]).fit(X, y)
model.save(sys.argv[1] + "/model")
"""
    assert python("-c", script, tmp_path, "3").returncode == -signal.SIGKILL
    # It would be killed again if it started from the first epoch.
    assert python("-c", script, tmp_path, "1").returncode == 0
    resumed = load(tmp_path / "model")
    from examples import make_task

    model, X, y = make_task("parser")
    assert_same_state(resumed, model.set_params(max_epochs=3).fit(X, y))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
@pytest.mark.slow
def test_search_on_a_dask_cluster_equals_a_local_one():
    distributed = pytest.importorskip("distributed")

    def puppies_are_dogs(p):
        return p["puppy"] - p["dog"]

    search = GridSearchCV(
        animal_classifier(constraints=puppies_are_dogs),
        {"alpha_w": [0.01, 0.1]},
        scoring={
            "f1": "f1_micro",
            "violations": make_violation_scorer([puppies_are_dogs]),
        },
        refit=False,
        cv=2,
        error_score="raise",
    )
    local = clone(search).fit(*make_animals()).cv_results_
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = search.set_params(n_jobs=2).fit(*make_animals()).cv_results_
    for key in ("mean_test_f1", "mean_test_violations"):
        np.testing.assert_array_equal(remote[key], local[key])
