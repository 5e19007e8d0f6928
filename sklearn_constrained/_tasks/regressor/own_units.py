"""Find in which units a regressor's own module gives its outputs."""

import numpy as np
from torch import Tensor

from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.tables.endings import (
    BOUNDS,
    SIZES,
    last_steps,
    unbounded_columns,
)
from sklearn_constrained._utils.arrays import as_float64

_ARITHMETIC = {"Add", "Sub", "Rsub", "Mul", "Div", "Neg", "Log", "Reciprocal", "Mm"}
# Training cannot make up for outputs that are so many times too small.
_FAR = 100
_RANGES = {
    "Sigmoid": (0, 1),
    "Softmax": (0, 1),
    "Tanh": (-1, 1),
    "Relu": (0, np.inf),
    "Softplus": (0, np.inf),
    "Exp": (0, np.inf),
}


def standardising(
    output: Tensor, gold: np.ndarray, targets: NumberTargets
) -> tuple[list[float], list[float]]:
    """Return the factors and the offsets that turn `output` into standardised numbers.

    An untrained output without bounds needs neither, and so learns targets in any units.
    """
    n_repeats = output.shape[1] // len(targets.names)
    centre = np.tile(targets.centre, n_repeats)
    spread = np.tile(targets.spread, n_repeats)
    gold = np.tile(gold, n_repeats)
    values = as_float64(output)
    in_units, standardised, constant, zero = (
        np.nansum(((x - gold) / spread) ** 2)
        for x in (values, centre + spread * values, centre, 0)
    )
    # One that was trained on other data may miss by more than the mean does, but less than 0.
    is_trained = in_units < min(standardised, max(constant, zero / 4))
    is_free = np.array(unbounded_columns(output)) & ~is_trained
    unit: np.ndarray | float = 1.0
    steps = set(last_steps(output, BOUNDS).values())
    if not is_free.any() and not is_trained and steps.isdisjoint(_ARITHMETIC):
        _refuse_out_of_reach(steps & BOUNDS, targets)
        if steps & BOUNDS <= SIZES:
            # A factor keeps their only bound, which is 0.
            unit = np.hypot(centre, spread)
    elif (~is_free & (spread > _FAR * abs(values).max(0).clip(min=1))).any():
        raise ValueError(
            f"`module` ends in a bounded function, so it gives numbers in the units of y. "
            f"But it gives about {abs(values).max():.3g}, where y varies by "
            f"{spread.max():.3g}. Scale its result, or end it in a linear layer or a softplus."
        )
    factors = np.where(is_free, 1, unit / spread)
    offsets = np.where(is_free, 0, -centre / spread)
    return factors.tolist(), offsets.tolist()


def _refuse_out_of_reach(endings: set[str], targets: NumberTargets) -> None:
    ending, *others = endings
    low, high = _RANGES.get(ending, (-np.inf, np.inf))
    for name, mean in zip(targets.names, targets.centre, strict=True):
        if not others and not low <= mean <= high:
            raise ValueError(
                f"`module` ends in {ending}, and so gives numbers from {low} to {high}, but "
                f"the output {name!r} has a mean of {mean:.3g}. End it in a linear layer, or "
                "scale its result to the units of y."
            )
