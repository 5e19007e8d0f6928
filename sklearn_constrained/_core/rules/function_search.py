"""Search for the best outputs that obey rules which can only be called.

Most samples need only a few flips, which a short best-first search finds for all at once. Any
other learns cuts from each violation, and is solved again under those.
"""

import math
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._core.rules.enforcing import Enforcer, View, some_of
from sklearn_constrained._core.rules.learned_cuts import (
    FEW_PARTS,
    CutLearner,
    gradients,
    inside,
)
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.structures.cuts import Cuts
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.valid_outputs import no_output, out_of_time
from sklearn_constrained._data.batches import Part
from sklearn_constrained._utils.arrays import as_array
from sklearn_constrained._utils.deadline import Deadline

_SHORT_SEARCH = 24
# After so many violations that gave no cut but a clause, the best-first search is the faster.
_MOST_IDLE = 8
_MOST_REPAIRS = 40
# The outputs of other samples that are tried once the time is up.
_MOST_BORROWED = 64


@dataclass(frozen=True, eq=False)
class FunctionSearch:
    """The samples of `part` have the outputs of `valid`, which `view` shows to the rules.

    Parts with one number in `groups` are options of which exactly one holds.
    """

    rules: Enforcer
    valid: Distribution
    part: Part
    view: View
    groups: np.ndarray | None

    def top_k(self, k: int, time_limit: float | None) -> np.ndarray:
        """Return the k best outputs that break no rule, or raise for a sample without any."""
        found = self.briefly(k, time_limit)
        for row in np.flatnonzero(has_no_output(found[:, -1])).tolist():
            deadline = Deadline(time_limit)
            broken: set[str] = set()
            try:
                outputs = self._by_cuts(row, k, deadline, broken)
                # A cut may be wrong for a rule that is not convex, so it proves nothing.
                if len(outputs) < k:
                    outputs = self._best_first([row], k, deadline.limit)[0]
            except OutOfTime as error:
                outputs = self._any_valid(row, k, found[:, 0], error.best)
                if not outputs:
                    raise out_of_time(
                        self.part.rows[row], time_limit, sorted(broken)
                    ) from None
                _warn_of_time(self.part.rows[row], time_limit)
            found[row] = outputs
            if has_no_output(found[[row]]):
                raise no_output(self.part.rows[[row]], sorted(broken), False)
        return found

    def briefly(self, k: int = 1, time_limit: float | None = None) -> np.ndarray:
        """Return the k best outputs that a short search finds, and -1 for the others."""
        rows = list(range(len(self.part.rows)))
        try:
            return self._best_first(rows, k, time_limit, _SHORT_SEARCH)
        except OutOfTime:
            return np.full((len(rows), k, *self.valid.scores.shape[1:]), -1, np.int8)

    def _seen(self, rows: np.ndarray, points: Tensor) -> Probabilities:
        some = some_of(self.part, rows)
        return self.view(some, rows, points.to(some.batch.device, torch.float32))

    def _instances(
        self, rows: np.ndarray, points: Tensor, *, is_trial: bool = True
    ) -> Tensor:
        """Return (point, instance). One row stands for all points."""
        p = self._seen(np.resize(rows, len(points)), points)
        return self.rules.instances(p, is_trial=is_trial).cpu()

    def _broken(self, row: int, outputs: np.ndarray) -> np.ndarray:
        rows = np.full(len(outputs), row)
        return self.rules.broken(self._seen(rows, torch.from_numpy(outputs)))

    def _best_first(
        self,
        rows: list[int],
        k: int,
        time_limit: float | None,
        most_rounds: float = math.inf,
    ) -> np.ndarray:
        @torch.no_grad()
        def judge(
            places: np.ndarray, outputs: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            own = np.take(rows, places)
            values = self._instances(own, torch.from_numpy(outputs), is_trial=False)
            is_broken = values.numpy() > TOLERANCE
            is_invalid: np.ndarray = np.asarray(is_broken.any(1))
            if not is_invalid.any():
                return is_invalid, np.zeros(len(own))
            # The first broken instance, since the size of a value depends on its units.
            _, slopes = gradients(
                partial(self._instances, own), inside(outputs), is_broken.argmax(1)
            )
            if self.groups is None:
                # An instance with few parts can afford to try each, so it need not be convex.
                reads_few = np.count_nonzero(slopes, axis=1) <= FEW_PARTS
                slopes[reads_few] = (abs(slopes) * (2 * outputs - 1))[reads_few]
            return is_invalid, slopes

        valid = self.valid[rows]
        options = {"judge": judge, "groups": self.groups, "most_rounds": most_rounds}
        scores = as_array(valid.scores)
        return valid.structure.search(scores, valid.evidence, k, time_limit, **options)

    def _by_cuts(
        self, row: int, k: int, deadline: Deadline, broken: set[str]
    ) -> list[np.ndarray]:
        """Return up to k valid outputs. `broken` gains the rules that others break."""
        valid = self.valid[[row]]
        scores = as_array(valid.scores).astype(np.float64)
        learn = CutLearner(partial(self._instances, np.array([row])), self.groups)
        found: list[np.ndarray] = []
        cuts = None
        output: np.ndarray | None = valid.argmax(deadline.limit)[0]
        while output is not None and output.flat[0] >= 0 and learn.n_idle < _MOST_IDLE:
            (is_broken,) = self._broken(row, output[None])
            broken.update(np.compress(is_broken, self.rules.names).tolist())
            if not is_broken.any():
                found.append(output)
            if len(found) == k:
                break
            more = learn(output) if is_broken.any() else Cuts.changing(output)
            cuts = more if cuts is None else cuts | more
            if deadline.remaining < 0:
                raise OutOfTime(0)
            output = valid.structure.best_under(
                scores, valid.evidence, cuts, self.groups, deadline
            )
        return found

    def _repaired(self, row: int) -> np.ndarray:
        """Push the scores ever harder against what the best output breaks, till it is valid."""
        valid = self.valid[[row]]
        scores = as_array(valid.scores).astype(np.float64)
        values_at = partial(self._instances, np.array([row]))
        for size in np.geomspace(0.1, 1000, _MOST_REPAIRS):
            output = valid.structure.maximise(scores, valid.evidence).clip(min=0)
            broken = np.flatnonzero(
                ~(values_at(torch.from_numpy(output)) <= TOLERANCE)
            )[:64]
            if not len(broken):
                break
            _, slopes = gradients(
                values_at, inside(output).repeat(len(broken), 0), broken
            )
            for slope in slopes:
                scores -= size * slope / (abs(slope).max() or 1)
        return output[0]

    def _any_valid(
        self, row: int, k: int, of_others: np.ndarray, best: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return the best valid output that is at hand, if one is enough."""
        of_others = of_others[~has_no_output(of_others)][:_MOST_BORROWED]
        repaired = self._repaired(row)
        wanted = np.array(
            [*of_others, repaired, repaired if best is None else best], float
        )
        valid = self.valid[[row] * len(wanted)]
        scores = as_array(valid.scores)
        # The nearest outputs that the structure has, under this sample's evidence.
        nearness = np.where(scores > -np.inf, 2 * wanted - 1, -np.inf)
        outputs = valid.structure.maximise(nearness, valid.evidence)
        is_valid = ~self._broken(row, outputs.clip(min=0)).any(1) & ~has_no_output(
            outputs
        )
        totals = np.where(outputs == 1, scores, 0).reshape(len(outputs), -1).sum(1)
        if k > 1 or not is_valid.any():
            return []
        return [outputs[is_valid][totals[is_valid].argmax()]]


def _warn_of_time(row: int, time_limit: float | None) -> None:
    warnings.warn(
        f"The search for X[{row}] passed inference_time_limit={time_limit} seconds. Its output "
        "obeys the rules, but may not be the best that does.",
        ConvergenceWarning,
        stacklevel=2,
    )
