"""Checkpoints, from which the same call of `fit` goes on after an interruption."""

from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from skorch.callbacks import LRScheduler

from .._archive import convert, read_archive, write_archive
from .._training._net import PrimalDualNet
from ._model_file import describe, rebuild
from ._pickling import load_weights, net_state, with_tensors

# These do not change what a fit learns.
_IGNORED = ("verbose", "checkpoint_dir", "device", "inference", "inference_time_limit")


class Checkpoint:
    """One fit's file. Its name comes from the parameters and the data, so the folds
    and candidates of a search each have their own."""

    def __init__(self, estimator: Any, data: Any) -> None:
        params = {
            k: v
            for k, v in estimator.get_params(deep=False).items()
            if k not in _IGNORED
        }
        earlier = estimator.warm_start and getattr(estimator, "net_", None)
        start = net_state(earlier)["weights"] if earlier else None
        data = convert(data, torch.Tensor, lambda tensor: tensor.detach().cpu().numpy())
        key = joblib.hash((_stable(params), start, data), "sha1", coerce_mmap=True)
        folder = Path(estimator.checkpoint_dir)
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{type(estimator).__name__}-{key}.checkpoint"
        try:
            self.stored = read_archive(self.path, rebuild)
        except FileNotFoundError:
            self.stored = None

    def resume(self, net: PrimalDualNet) -> None:
        if self.stored is not None:
            state = with_tensors(self.stored["net"])
            load_weights(net.module_, state["weights"])
            net.load_progress(state, with_dual=True)
            net.last_epoch_ = self.stored["last_epoch"]
            vars(net.validation_).update(
                convert(self.stored["validation"], np.ndarray, torch.tensor)
            )

    def resume_learning_rates(self, net: PrimalDualNet) -> None:
        """Finish `resume`, once the callbacks have made their schedulers."""
        if self.stored is not None:
            groups = zip(
                net.optimizer_.param_groups, self.stored["groups"], strict=True
            )
            for group, stored in groups:
                group.update(stored)
            for scheduler, state in zip(
                _schedulers(net), self.stored["schedulers"], strict=True
            ):
                scheduler.load_state_dict(state)
            self.stored = None

    def write(self, net: PrimalDualNet) -> None:
        if net.peers.rank == 0:
            content = {
                "seed": net.seed,
                "last_epoch": net.last_epoch_,
                "net": net_state(net),
                "groups": [
                    {k: v for k, v in group.items() if k != "params"}
                    for group in net.optimizer_.param_groups
                ],
                "schedulers": [
                    scheduler.state_dict() for scheduler in _schedulers(net)
                ],
            }
            write_archive(
                self.path, content | {"validation": vars(net.validation_)}, describe
            )

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def _schedulers(net: PrimalDualNet) -> list[Any]:
    return [c.lr_scheduler_ for _, c in net.callbacks_ if isinstance(c, LRScheduler)]


def _stable(value: Any) -> Any:
    """Reduce parameters to data that is the same in every process."""
    if isinstance(value, dict):
        return [(repr(key), _stable(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return list(map(_stable, value))
    if value is None or isinstance(
        value, str | bytes | int | float | np.generic | np.ndarray
    ):
        return value
    if isinstance(value, torch.nn.Module):
        return repr(value), _stable(value.state_dict())
    # Candidates of a search may differ only in the numbers inside a rule or callback.
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    attributes = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    code = getattr(value, "__code__", None)
    inside = [*cells, *attributes.values(), *getattr(value, "keywords", {}).values()]
    inside += [
        *(getattr(value, "__defaults__", None) or ()),
        *getattr(value, "args", ()),
    ]
    inside += [code.co_code, *code.co_consts] if code else []
    simple = [
        x for x in inside if isinstance(x, str | bytes | int | float | np.ndarray)
    ]
    return _stable(describe(value)), simple
