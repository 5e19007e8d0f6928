"""Learn linear inequalities from rules that can only be called, at an output that breaks one.

An instance of a rule that reads few parts is tried on all their settings. For any other, the
tangent is a cut if it nowhere lies above the rule, as far as some random outputs show.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._core.structures.cuts import Cuts
from sklearn_constrained._core.structures.search import lowering

# A gradient is taken this far inside the cube, where no factor of a product is 0.
_INSIDE = 1e-3
# The instances that one lesson takes, and the parts that count as few.
_MOST_INSTANCES = 128
FEW_PARTS = 6
# The chances with which the trial outputs differ from the given one in a part.
_FLIPS = np.r_[0, np.geomspace(0.01, 1, 63), np.full(128, 0.5)][:, None]
# What rounding in float32 may do to a value, as a share of the sum of its slopes.
_ROUNDING = 2e-6

# Maps some points, shaped like outputs, to (point, instance).
Values = Callable[[Tensor], Tensor]


def inside(outputs: np.ndarray) -> np.ndarray:
    """Move 0/1 outputs a little into the cube."""
    near_0 = _INSIDE / outputs.shape[-1]
    return np.where(outputs, 1 - _INSIDE, near_0).astype(np.float32)


@torch.inference_mode(False)
def gradients(
    values_at: Values, points: np.ndarray, instances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the gradient of one instance at each point."""
    tensor = torch.tensor(points, requires_grad=True)
    with torch.enable_grad():
        values = values_at(tensor)[range(len(points)), instances]
        # The second term gives a rule without any gradient one of 0.
        (gradient,) = torch.autograd.grad(values.sum() + 0 * tensor.sum(), tensor)
    slopes = gradient.nan_to_num(0, 0, 0).double().numpy()
    return values.detach().double().numpy(), slopes


class CutLearner:
    """Learns for one sample. Parts with one number in `groups` exclude each other."""

    def __init__(self, values_at: Values, groups: np.ndarray | None) -> None:
        self.values_at = values_at
        self.groups = groups
        self.rng = np.random.default_rng(0)
        # The violations that only a clause could exclude.
        self.n_idle = 0
        self._was_tried: np.ndarray | bool = False

    @torch.no_grad()
    def __call__(self, output: np.ndarray) -> Cuts:
        """Return cuts that an invalid output breaks, and that valid ones are taken to obey."""
        shape = output.shape
        is_flipped = self.rng.random((len(_FLIPS), output.size), np.float32) < _FLIPS
        trials = (output.ravel() != is_flipped).astype(np.float32)
        values = (
            self.values_at(torch.from_numpy(trials).view(-1, *shape)).double().numpy()
        )
        fails = ~(values <= TOLERANCE)
        # Other instances would be broken next, and each solution costs more than a lesson.
        is_new = fails.any(0) & ~fails[0] & np.logical_not(self._was_tried)
        instances = np.r_[fails[0].nonzero()[0], is_new.nonzero()[0]][:_MOST_INSTANCES]
        self._was_tried |= np.isin(np.arange(len(is_new)), instances)
        values = values[:, instances]
        is_broken = fails[0, instances]

        n = len(instances)
        near = inside(output)
        points = np.repeat([near, self.rng.random(shape, np.float32)], n, 0)
        heights, slopes = gradients(self.values_at, points, np.tile(instances, 2))
        slope, other_slope = slopes.reshape(2, n, -1)
        offsets = heights[:n] - slope @ near.ravel()
        rounding = _ROUNDING * abs(slope).sum(1)
        with np.errstate(invalid="ignore"):
            above = trials @ slope.T + offsets - values
        is_linear = (abs(above) <= rounding).all(0)
        # A tangent that no output obeys is that of a product, or of a hopeless rule.
        is_safe = (above <= rounding).all(0) & (
            offsets + slope.clip(max=0).sum(1) <= rounding
        )
        is_read = (slope != 0) | (other_slope != 0)

        rows = []
        bounds = []
        for i in range(n):
            settings = (
                None if is_linear[i] else _failing(trials[:, is_read[i]], values[:, i])
            )
            if settings is not None:
                signs = np.zeros((len(settings), output.size))
                signs[:, is_read[i]] = 2 * settings - 1
                rows.append(signs)
                bounds.append(settings.sum(1) - 1)
            elif is_safe[i] and (is_linear[i] or is_broken[i]) and slope[i].any():
                factors, bound = _tightened(
                    slope[i], TOLERANCE + rounding[i] - offsets[i]
                )
                rows.append(factors[None])
                bounds.append([bound])
        # Under a convex rule or a product, any valid output makes one of these changes.
        changes = lowering(output, slope[0].reshape(shape), self.groups)
        cuts = Cuts.changing(output, changes)
        if not rows:
            self.n_idle += 1
            return cuts
        learned = Cuts(sparse.csr_array(np.vstack(rows)), np.concatenate(bounds))
        if learned.excess(output[None]).max() > 1e-4:
            return learned
        self.n_idle += 1
        return learned | cuts


def _failing(trials: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the settings of a few parts that fail, or None if other parts matter too."""
    n_parts = trials.shape[1]
    if not 0 < n_parts <= FEW_PARTS:
        return None
    numbers = trials @ 2.0 ** np.arange(n_parts)
    _, first, alike = np.unique(numbers, return_index=True, return_inverse=True)
    if (values[first][alike] != values).any():
        return None
    return trials[first[values[first] > TOLERANCE]]


def _tightened(factors: np.ndarray, bound: float) -> tuple[np.ndarray, float]:
    """Take away a cut's units. If it counts in whole numbers, round its bound down."""
    sizes = abs(factors[factors != 0])
    counts = factors / sizes.min()
    if sizes.max() < 1000 * sizes.min() and abs(counts - counts.round()).max() < 1e-6:
        return counts.round(), np.floor(bound / sizes.min())
    return factors / sizes.max(), bound / sizes.max()
