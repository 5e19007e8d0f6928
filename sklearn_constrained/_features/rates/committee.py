"""The folds' networks, which decide under rates since they are the ones that were measured."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from sklearn_constrained._core.head import Found, Head
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._utils.arrays import to_numpy
from sklearn_constrained._utils.devices import copy_module, without_autocast


def member_of(net: PrimalDualNet) -> Found:
    """Return a fold's network as plain data."""
    weights = {
        k: to_numpy(x) for k, x in net.module_.state_dict().items() if not x.is_sparse
    }
    return {"weights": weights, "offsets": net.head.found.get("offsets")}


class Committee:
    """Gives the mean of the members' scores, which keeps monotone rules."""

    def __init__(self, module: nn.Module, head: Head) -> None:
        self.members = []
        for member in head.found["committee"]:
            own = copy_module(module).eval()
            weights = {k: torch.tensor(x) for k, x in member["weights"].items()}
            own.load_state_dict(weights, strict=False)
            offsets = member["offsets"] if "offsets" in head.found else None
            self.members.append((own, replace(head, found={"offsets": offsets})))

    @torch.no_grad()
    def scores(self, batch: Batch) -> Tensor:
        with without_autocast(torch.device(batch.device)):
            scores = [head.adjusted(batch.scored_by(x)) for x, head in self.members]
        return torch.stack(scores).mean(0)
