"""The layer, and its training toward the best valid outputs (amortised inference)."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_constrained._core.training.threads import threads_for, torch_threads
from sklearn_constrained._data.tables.own_tables import Convention
from sklearn_constrained._utils.arrays import like, to_numpy

WIDTH = 128
BATCH_SIZE = 128
# On rankings of four items, 3 rounds leave 13% of new rows invalid, and 8 rounds 7%.
N_ROUNDS = 8
_GAIN = 4.0
_LARGEST_STEP = 0.01


class Refiner(nn.Module):
    """Maps what a module returns to logits whose best output obeys some functions.

    It applies `x <- x + 4 * W2 relu(W1 sigmoid(x))` several times, with the same weights.
    """

    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        temperature: float = 1.0,
        convention: Convention | None = None,
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.convention = convention or Convention()
        self.weights = nn.ParameterDict(
            {name: nn.Parameter(torch.tensor(x)) for name, x in weights.items()}
        )

    def forward(self, output: object) -> Tensor:
        scores = self.convention.scores(output)
        return refined(self.weights, scores.float() / self.temperature)


def refined(weights: Mapping[str, Tensor] | nn.ParameterDict, logits: Tensor) -> Tensor:
    for _ in range(N_ROUNDS):
        hidden = torch.addmm(weights["bias"], logits.sigmoid(), weights["inner"]).relu()
        logits = torch.addmm(logits, hidden, weights["outer"], alpha=_GAIN)
    return logits


def train_layer(
    probes: Tensor,
    loss: Callable[[Tensor, np.ndarray], Tensor],
    n_steps: int,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return the weights that lower `loss`, which takes refined probes and their places."""
    n_parts = probes.shape[1]
    start = {
        "inner": rng.uniform(-1, 1, (n_parts, WIDTH)) / n_parts**0.5,
        "bias": rng.uniform(-1, 1, WIDTH) / n_parts**0.5,
        # So it starts as the identity.
        "outer": np.zeros((WIDTH, n_parts)),
    }
    weights = {name: like(x, probes).requires_grad_() for name, x in start.items()}
    n_threads = threads_for(2 * BATCH_SIZE * WIDTH * n_parts)
    optimizer = torch.optim.Adam(weights.values(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LARGEST_STEP, total_steps=n_steps
    )
    with torch.enable_grad(), torch_threads(n_threads):
        for places in rng.integers(len(probes), size=(n_steps, BATCH_SIZE)):
            optimizer.zero_grad()
            loss(refined(weights, probes[places]), places).backward()
            optimizer.step()
            schedule.step()
    return {name: to_numpy(x) for name, x in weights.items()}
