"""What a fit learns beside the weights."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Adjustments:
    # What is added to each label's score, so that the classes have their shares.
    offsets: np.ndarray | None = None
    # The price list of each rate, which moves decisions and leaves probabilities alone.
    prices: list[dict[str, Any]] | None = None
    # What scores are divided by to be logits, for all parts or for each; and on top of that,
    # for the probability of a whole span.
    temperature: float | np.ndarray = 1.0
    span_temperature: float = 1.0
    # How often the teacher predicts each label.
    frequencies: np.ndarray | None = None

    def take_over(self, stored: Mapping[str, Any]) -> None:
        """Change in place, since the net, its teacher and its predictions share this."""
        vars(self).update(vars(Adjustments(**copy.deepcopy(stored))))
