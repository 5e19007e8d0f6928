"""Checkpoints, from which the same call of `fit` goes on after an interruption."""

import functools
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import torch
from skorch.callbacks import LRScheduler

from .._training._net import PrimalDualNet
from ._archive import convert, read_archive, write_archive
from ._model_file import describe, rebuild
from ._pickling import load_weights, net_state, with_tensors

# These do not change what a fit learns.
_IGNORED = ("verbose", "checkpoint_dir", "device", "inference", "inference_time_limit")
# How deeply nested a setting can be and still count. The limit also ends cycles.
_DEPTH = 20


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


def _stable(value: Any, depth: int = _DEPTH) -> Any:
    """Reduce parameters to data that is the same in every process."""
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        return value
    if not depth:
        return None
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        items = [_stable(item, depth - 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(map(repr, items))
    if isinstance(value, torch.nn.Module):
        return repr(value), _stable(value.state_dict())
    kind, content = describe(value)
    if kind == "name":
        content = content, _settings_inside(value)
    return content if isinstance(content, np.ndarray) else _stable(content, depth - 1)


def _settings_inside(value: Any) -> list[Any]:
    """List what may tell apart two rules or callbacks of one name."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    is_instance = hasattr(value, "__dict__") and not isinstance(
        value, type | ModuleType
    )
    return [vars(value)] if is_instance else []
