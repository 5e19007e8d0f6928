"""Enforce rules that can only be called, such as the user's functions, by a search."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._core.rules.functions import reads_other_rows
from sklearn_constrained._core.rules.part_probabilities import ReadsTargets
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import BoundRule
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.valid_outputs import no_output, out_of_time
from sklearn_constrained._data.batches import Part
from sklearn_constrained._utils.arrays import as_array

# A gradient is taken this far inside the cube, where no factor of a product is 0.
_INSIDE = 1e-3

# Gives some samples of one length, with values for their parts, the form that rules see. It
# gets their positions among those that are searched.
View = Callable[[Part, np.ndarray, Tensor], Probabilities]


# Those that have passed their check, which would slow each prediction down.
_PROBED: WeakSet["Enforcer"] = WeakSet()


class Enforcer:
    """Calls some rules on outputs, and searches for those that break none."""

    def __init__(self, rules: Sequence[BoundRule]) -> None:
        self.rules = rules
        self.names = [name for rule in rules for name in rule.names]

    def _values(self, p: Probabilities) -> list[Tensor]:
        """Return (sample, instance, constraint) for each rule."""
        p._shows_targets = False
        values = []
        for rule in self.rules:
            try:
                values.append(rule.values(p).reshape(len(p), -1, len(rule.names)))
            except ReadsTargets:
                raise _unenforceable(rule, "reads p.targets") from None
        return values

    @torch.no_grad()
    def broken(self, p: Probabilities) -> np.ndarray:
        """Mark, in (sample, constraint), what 0/1 outputs break."""
        is_broken = [(x > TOLERANCE).any(1) for x in self._values(p)]
        return torch.cat(is_broken, 1).cpu().numpy()

    @torch.no_grad()
    def probe(self, part: Part, view: View, shape: tuple[int, ...]) -> None:
        """Raise if a rule's value for a sample depends on other samples, on random outputs."""
        if self in _PROBED:
            return
        values = part.batch.tensor(np.random.default_rng(0).random((6, *shape)))
        places = np.arange(6) % len(part.rows)
        half = np.array([4, 1, 3])
        views = [
            view(some_of(part, places[x]), places[x], values[x]) for x in (..., half)
        ]
        self._values(views[0])
        for rule in self.rules:
            if reads_other_rows(rule, views[0], views[1], half):
                raise _unenforceable(rule, "reads other samples of its batch")
        if len(part.rows) > 1:
            _PROBED.add(self)

    def search(
        self,
        valid: Distribution,
        part: Part,
        view: View,
        k: int,
        time_limit: float | None,
        groups: np.ndarray | None,
        most_rounds: float = math.inf,
    ) -> np.ndarray:
        """Return the k best outputs of `valid` that break no rule, or raise for a sample.

        With `most_rounds`, a sample that needs more gets -1 instead.
        """
        seen: dict[int, set[int]] = defaultdict(set)

        @torch.inference_mode(False)
        def judge(rows: np.ndarray, outputs: np.ndarray) -> Any:
            some = some_of(part, rows)
            is_broken = self.broken(view(some, rows, some.batch.tensor(outputs)))
            for place, constraint in np.argwhere(is_broken).tolist():
                seen[rows[place]].add(constraint)
            if not is_broken.any():
                return is_broken.any(1), np.zeros(len(rows))
            point = np.where(outputs, 1 - _INSIDE, _INSIDE / outputs.shape[-1])
            inside = some.batch.tensor(point).requires_grad_()
            with torch.enable_grad():
                values = self._values(view(some, rows, inside))
                worst = torch.cat([x.flatten(1) for x in values], 1).max(1).values
                # The second term gives a rule without any gradient one of 0.
                (gradient,) = torch.autograd.grad(
                    worst.sum() + 0 * inside.sum(), inside
                )
            return is_broken.any(1), np.nan_to_num(as_array(gradient))

        def names(row: int) -> list[str]:
            return [self.names[i] for i in sorted(seen[row])]

        options = {"judge": judge, "groups": groups, "most_rounds": most_rounds}
        try:
            found = valid.structure.search(
                as_array(valid.scores), valid.evidence, k, time_limit, **options
            )
        except OutOfTime as error:
            raise out_of_time(
                part.rows[error.row], time_limit, names(error.row)
            ) from None
        has_none = has_no_output(found)
        if has_none.any() and most_rounds == math.inf:
            raise no_output(part.rows[has_none], names(int(has_none.argmax())), False)
        return found


def some_of(part: Part, places: np.ndarray) -> Part:
    return part.batch.source.take(part.rows[places], part.batch.device).parts[0]


def _unenforceable(rule: BoundRule, cause: str) -> ValueError:
    return ValueError(
        f"The constraint {rule.names[0]} cannot be enforced, since it {cause}. Wrap it in "
        "TrainOnly(...) to use it in training alone."
    )
