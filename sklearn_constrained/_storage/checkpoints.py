"""Checkpoints, from which the same call of `fit` goes on after an interruption."""

import warnings
from pathlib import Path
from typing import Any

import joblib
import torch
from scipy import sparse

from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.training.skorch_callbacks import schedulers
from sklearn_constrained._storage.archive import (
    FORMAT_VERSION,
    convert,
    read_archive,
    write_archive,
)
from sklearn_constrained._storage.fingerprint import Fingerprint, NoFingerprint
from sklearn_constrained._storage.model_file import by_name, describe, rebuild
from sklearn_constrained._storage.pickling import load_weights, net_state, with_tensors
from sklearn_constrained._utils.arrays import to_numpy

# These do not change what a fit learns.
_IGNORED = ("verbose", "checkpoint_dir", "device", "inference_time_limit")


class Checkpoint:
    """The file of one fit.

    Its name comes from the parameters and the data, so the folds and candidates of a search
    each have their own.
    """

    # What seeds the fit, which a later call must use too.
    random_state: int | None = None

    def __init__(self, estimator: Any, data: object) -> None:
        params = estimator.get_params(deep=False)
        callbacks = Fingerprint(reads_classes=False)(params.pop("callbacks"))
        settings = Fingerprint(reads_classes=True)(
            {k: v for k, v in params.items() if k not in _IGNORED}
        )
        earlier = estimator.warm_start and getattr(estimator, "net_", None)
        start = net_state(earlier)["weights"] if earlier else None
        data = convert(data, torch.Tensor, to_numpy)
        data = convert(data, sparse.sparray | sparse.spmatrix, _entries)
        key = joblib.hash((settings, callbacks, start, data), "sha1", coerce_mmap=True)
        folder = Path(estimator.checkpoint_dir)
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{type(estimator).__name__}-{key}.checkpoint"
        try:
            stored, version = read_archive(self.path, rebuild)
            self.stored = stored if version == FORMAT_VERSION else None
        except FileNotFoundError:
            self.stored = None

    @classmethod
    def if_possible(cls, estimator: Any, data: object) -> "Checkpoint | None":
        try:
            return cls(estimator, data)
        except NoFingerprint as error:
            warnings.warn(
                f"This fit keeps no checkpoint, since its parameters hold {error}. A later "
                "run could not tell whether that is still the same.",
                stacklevel=2,
            )
            return None

    def resume(self, net: PrimalDualNet) -> None:
        """Take over the stored state, once the callbacks have made their schedulers."""
        stored = self.stored
        if stored is None:
            return
        state = with_tensors(stored["net"])
        load_weights(net.module_, state["weights"])
        net.load_progress(state, with_dual=True)
        net.last_epoch_ = stored["last_epoch"]
        _validation_state(net).update(stored["validation"])
        for group, saved in zip(
            net.optimizer_.param_groups, stored["groups"], strict=True
        ):
            group.update(saved)
        for callback, saved in zip(schedulers(net), stored["schedulers"], strict=True):
            callback.lr_scheduler_.load_state_dict(_without_placeholders(saved))
        self.stored = None

    def write(self, net: PrimalDualNet) -> None:
        if net.process_group.rank != 0:
            return
        state = net_state(net)
        content = {
            "random_state": self.random_state,
            "last_epoch": net.last_epoch_,
            "net": state | {"history": by_name(state["history"])},
            "groups": [
                {k: v for k, v in group.items() if k != "params"}
                for group in net.optimizer_.param_groups
            ],
            "schedulers": [
                by_name(callback.lr_scheduler_.state_dict())
                for callback in schedulers(net)
            ],
            "validation": {
                k: v for k, v in _validation_state(net).items() if k.endswith("_")
            },
        }
        write_archive(self.path, content, describe)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def _validation_state(net: PrimalDualNet) -> dict[str, object]:
    return vars(dict(net.callbacks_)["validation"])


def _entries(matrix: Any) -> tuple[object, ...]:
    """Return what a matrix holds, without the flags that SciPy caches on it."""
    rows = matrix.tocsr()
    return rows.data, rows.indices, rows.indptr, rows.shape


def _without_placeholders(state: dict[str, object]) -> dict[str, object]:
    """Drop the names that stand for functions, since a new scheduler has its own."""
    return {key: value for key, value in state.items() if not callable(value)}
