"""Move numbers to the nearest that obey the user's functions, beside any linear rules.

Each round takes the shortest step under the functions' tangents (Gauss and Newton). A distance
has one tangent for several equations, so a row that advances slowly keeps its last few.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._tasks.regressor.polyhedron import shortest_step
from sklearn_constrained._tasks.regressor.valid_numbers import ValidNumbers

# A row is done at this value. From TOLERANCE, it has only a few more rounds to get there.
_AIM = TOLERANCE / 1000
_SPARE_ROUNDS = 5
_MOST_ROUNDS = 200
_MOST_KEPT = 8
_FAR_WORSE = 1e4
# The longest first step, in spreads.
_FIRST_REACH = 0.5
_MOST_SLIDES = 12
# A point is the nearest if sliding promises less than this share of its squared distance.
_LEAST_GAIN = 1e-5
_TINY = 1e-3
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Laws:
    """`values_at` maps a batch's numbers to (row, instance). Points are the z of `valid`."""

    values_at: Callable[[Tensor, Batch], Tensor]
    valid: ValidNumbers

    # A step may go where a law overflows, and is then taken back.
    @np.errstate(all="ignore")
    def nearest(self, start: np.ndarray, batch: Batch) -> np.ndarray:
        """Return the numbers. Those of a row that has not converged still break a law."""
        numbers = self._numbers(start, batch)
        with torch.no_grad():
            values = self.values_at(torch.from_numpy(numbers), batch).cpu().numpy()
        broken = np.flatnonzero(~(values <= TOLERANCE).all(1))
        width = start.shape[1] * (values.shape[1] + len(self.valid.names))
        step = _CELLS_AT_ONCE // width + 1
        for first in range(0, len(broken), step):
            rows = broken[first : first + step]
            numbers[rows] = self._nearest(start[rows], _some(batch, rows))
        return numbers

    def _nearest(self, start: np.ndarray, batch: Batch) -> np.ndarray:
        """Find a valid point, and then slide along the laws toward `start`."""
        coordinates = self.valid.coordinates
        numbers, is_met = self._restored(start, batch)
        rows = np.flatnonzero(is_met)
        sizes = np.ones((len(start), 1))
        for _ in range(_MOST_SLIDES):
            if not len(rows):
                break
            points = coordinates(numbers[rows])
            way = start[rows] - points
            # What the laws leave of a tiny step is the direction along them.
            nudged, _ = self._restored(points + _TINY * way, _some(batch, rows))
            along = (coordinates(nudged) - points) / _TINY
            can_slide = _square(along) > _LEAST_GAIN * _square(way)
            rows, points, way, along = (
                x[can_slide] for x in (rows, points, way, along)
            )
            if not len(rows):
                break
            step = sizes[rows] * along
            found, is_met = self._restored(points + step, _some(batch, rows))
            move = coordinates(found) - points
            gain = _square(way) - _square(way - move)
            is_nearer = is_met & (gain > 0)
            numbers[rows[is_nearer]] = found[is_nearer]
            # The size that would have been best on a parabola.
            curvature = (2 * (step * along).sum(1) - gain) / _square(step)
            sizes[rows, 0] = np.where(
                is_met, 1 / curvature.clip(0.5, 1e3), sizes[rows, 0] / 3
            )
            rows = rows[_square(move) > _TINY * _square(step)]
        return numbers

    def _restored(
        self, start: np.ndarray, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return valid numbers near some points, and for which rows they were found."""
        n_rows, n_outputs = start.shape
        best = self._numbers(start, batch)
        least = np.full(n_rows, np.inf)
        n_spare = np.full(n_rows, _SPARE_ROUNDS)
        rows = np.arange(n_rows)
        numbers = best.copy()
        steps = np.zeros(start.shape)
        reach = np.full(n_rows, _FIRST_REACH)
        last_gap = np.full(n_rows, np.inf)
        # Each is (row, instance, output + 1): a normal of length 1, and the distance to go.
        kept: list[np.ndarray] = []
        nudges = np.random.default_rng(0).normal(
            0, _FIRST_REACH, (_MOST_ROUNDS, n_outputs)
        )
        for nudge in nudges:
            worst, tangents = self._tangents(numbers, batch)
            n_spare[rows] -= least[rows] <= TOLERANCE
            goes_on = (worst > _AIM) & (n_spare[rows] > 0)
            is_best = worst < least[rows]
            best[rows[is_best]] = numbers[is_best]
            least[rows[is_best]] = worst[is_best]
            if not goes_on.any():
                break
            batch = _some(batch, goes_on)
            rows, numbers, worst, tangents, steps, reach, last_gap, *kept = (
                x[goes_on]
                for x in (rows, numbers, worst, tangents, steps, reach, last_gap, *kept)
            )
            gap = tangents[..., -1].max(1)
            earlier = steps
            steps = self._steps(
                numbers, batch, tangents, kept, is_slow=gap > last_gap / 5
            )
            steps, reach = _limited(steps, earlier, reach, nudge)
            # Outside of a law's domain, or far up a steep one, go half of the way back.
            is_lost = ~(worst < _FAR_WORSE * least[rows]) & earlier.any(1)
            moves = np.where(is_lost[:, None], -earlier / 2, steps)
            steps[is_lost] = earlier[is_lost] / 2
            kept = [tangents, *kept][: min(n_outputs, _MOST_KEPT) - 1]
            for x in kept:
                x[..., -1] += np.einsum("rio,ro->ri", x[..., :-1], moves)
            numbers = self._numbers(self.valid.coordinates(numbers) + moves, batch)
            last_gap = gap
        return best, least <= TOLERANCE

    def _numbers(self, points: np.ndarray, batch: Batch) -> np.ndarray:
        return self.valid.numbers(torch.from_numpy(points), batch.context, batch.rows)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _tangents(
        self, numbers: np.ndarray, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's largest value, and the tangents, which no longer have units."""
        tensor = torch.tensor(numbers, requires_grad=True)
        # The second term gives a law without any gradient one of 0.
        values = self.values_at(tensor, batch).cpu() + 0 * tensor[:, :1]
        gradients = [
            torch.autograd.grad(x.sum(), tensor, retain_graph=True)[0]
            for x in values.unbind(1)
        ]
        normals = self.valid.by_coordinate(
            torch.stack(gradients, 1).nan_to_num(0, 0, 0).numpy()
        )
        lengths = np.linalg.norm(normals, axis=2, keepdims=True)
        heights = values.detach().nan_to_num(np.inf, np.inf).numpy()
        tangents = np.concatenate(
            [normals, np.nan_to_num(heights[..., None], posinf=0)], 2
        )
        return heights.max(1), np.nan_to_num(tangents / lengths, posinf=0, neginf=0)

    def _steps(
        self,
        numbers: np.ndarray,
        batch: Batch,
        tangents: np.ndarray,
        kept: list[np.ndarray],
        is_slow: np.ndarray,
    ) -> np.ndarray:
        """Return the shortest steps under the tangents and the linear rules, or else NaN."""
        present = np.concatenate([tangents, self.valid.tangents(numbers, batch)], 1)
        with_kept = np.nan_to_num(np.concatenate([present, *kept], 1))
        steps = np.full(numbers.shape, np.nan)
        for row in np.flatnonzero(tangents[..., -1].max(1) > 0):
            step = shortest_step(with_kept[row]) if is_slow[row] else None
            if step is None:
                step = shortest_step(present[row])
            steps[row] = step
        return steps


def _limited(
    steps: np.ndarray, earlier: np.ndarray, reach: np.ndarray, nudge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Shorten steps to their new reach, which grows on a long way and shrinks in a swing."""
    covered = np.sqrt(_square(earlier))
    swings = (steps * earlier).sum(1) < -0.9 * covered**2
    reach = np.where(swings, covered / 2, reach.clip(min=1.5 * covered))
    lengths = np.sqrt(_square(steps))
    # Where the tangents lead nowhere, as at the centre of a circle, any step will do.
    is_stuck = ~(reach > _TINY * lengths.clip(max=1))
    steps = steps * (reach / lengths.clip(min=reach))[:, None]
    steps[is_stuck] = nudge
    return steps, np.where(is_stuck, _FIRST_REACH, reach)


def _some(batch: Batch, rows: np.ndarray) -> Batch:
    return batch.source.take(batch.rows[rows], batch.device)


def _square(vectors: np.ndarray) -> np.ndarray:
    return np.square(vectors).sum(1)
