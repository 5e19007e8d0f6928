"""Files on a share that lacks locks, and beside a fit in another thread."""

import errno
import os
import pickle
import threading
from unittest import mock

import pytest
import torch
from examples import assert_same_state, classifier, make_animals, tagger
from skorch.callbacks import Callback

from sklearn_constrained import load
from sklearn_constrained.datasets import write_conllu

X, Y = make_animals()


def failing(function, number):
    return mock.patch(function, side_effect=OSError(number, os.strerror(number)))


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize(
    ("function", "number"),
    [
        ("fcntl.flock", errno.ENOLCK),
        ("fcntl.flock", errno.ENOSYS),
        ("fcntl.flock", errno.ENOTSUP),
        ("os.fsync", errno.EINVAL),
    ],
)
def test_files_are_written_on_a_share_that_offers_little(function, number, tmp_path):
    pytest.importorskip("fcntl")
    with failing(function, number):
        model = classifier(checkpoint_dir=tmp_path).fit(X, Y)
        model.save(tmp_path / "model")
        write_conllu(tmp_path / "trees", [["Hello"]], [[0]])
    assert sorted(os.listdir(tmp_path)) == ["model", "trees"]
    assert_same_state(load(tmp_path / "model"), model)


def test_a_full_disk_still_raises(tmp_path):
    with failing("os.fsync", errno.ENOSPC), pytest.raises(OSError, match="No space"):
        write_conllu(tmp_path / "trees", [["Hello"]], [[0]])
    assert not os.listdir(tmp_path)


class Drawn(torch.nn.Linear):
    def __init__(self, n_features, n_outputs):
        super().__init__(n_features, n_outputs)
        self.bias.data = torch.randn(n_outputs) + torch.rand_like(self.bias)


def test_loading_neither_waits_for_a_fit_nor_changes_it(tmp_path):
    classifier().fit(X, Y).save(tmp_path / "default")
    own = classifier(module=Drawn).fit(X, Y)
    own.save(tmp_path / "own")
    pickled = pickle.dumps(tagger().fit([["a", "b"]], [["x", "y"]]))
    loaded = []

    def load_all():
        load(tmp_path / "default")
        pickle.loads(pickled)
        loaded.append(load(tmp_path / "own", module=Drawn))

    class LoadMeanwhile(Callback):
        def on_train_begin(self, net, **kwargs):
            state = torch.get_rng_state()
            thread = threading.Thread(target=load_all)
            thread.start()
            thread.join(30)
            assert loaded
            assert (torch.get_rng_state() == state).all()

    classifier(callbacks=[LoadMeanwhile()]).fit(X, Y)
    assert_same_state(loaded[0], own)
