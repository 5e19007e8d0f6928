"""Judge outputs by rules that can only be called, such as the user's functions."""

from collections.abc import Callable, Sequence
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._core.rules.functions import UserRule, reads_other_rows
from sklearn_constrained._core.rules.part_probabilities import ReadsTargets
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import BoundRule
from sklearn_constrained._data.batches import Part

# Gives some samples of one length, with values for their parts, the form that rules see. It
# gets their positions among those that are searched.
View = Callable[[Part, np.ndarray, Tensor], Probabilities]


# Those that have passed their check, which would slow each prediction down.
_PROBED: WeakSet["Enforcer"] = WeakSet()


class Enforcer:
    """Calls the rules that predictions must obey."""

    def __init__(self, rules: Sequence[BoundRule]) -> None:
        self.rules = rules
        self.names = [name for rule in rules for name in rule.names]

    def values(self, p: Probabilities, *, is_trial: bool = False) -> list[Tensor]:
        """Return (sample, instance, constraint) for each rule. A trial may give NaN."""
        p._shows_targets = False
        values = []
        for rule in self.rules:
            call = (
                rule.unchecked
                if is_trial and isinstance(rule, UserRule)
                else rule.values
            )
            try:
                values.append(call(p).reshape(len(p), -1, len(rule.names)))
            except ReadsTargets:
                raise _unenforceable(rule, "reads p.targets") from None
        return values

    def instances(self, p: Probabilities, *, is_trial: bool = False) -> Tensor:
        """Return (sample, instance), for all rules side by side."""
        return torch.cat([x.flatten(1) for x in self.values(p, is_trial=is_trial)], 1)

    @torch.no_grad()
    def broken(self, p: Probabilities) -> np.ndarray:
        """Mark, in (sample, constraint), what 0/1 outputs break."""
        is_broken = [(x > TOLERANCE).any(1) for x in self.values(p)]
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
        self.values(views[0], is_trial=True)
        for rule in self.rules:
            if isinstance(rule, UserRule) and reads_other_rows(
                rule, views[0], views[1], half
            ):
                raise _unenforceable(rule, "reads other samples of its batch")
        if len(part.rows) > 1:
            _PROBED.add(self)


def some_of(part: Part, places: np.ndarray) -> Part:
    return part.batch.source.take(part.rows[places], part.batch.device).parts[0]


def _unenforceable(rule: BoundRule, cause: str) -> ValueError:
    return ValueError(
        f"The constraint {rule.names[0]} cannot be enforced, since it {cause}. Wrap it in "
        "TrainOnly(...) to use it in training alone."
    )
