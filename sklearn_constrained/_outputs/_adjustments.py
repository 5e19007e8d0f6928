"""What a fit learns beside the weights."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Adjustments:
    # What is added to each label's score, so that floors and ceilings on rates hold.
    offsets: np.ndarray | None = None
    # The divisors of the scores: of each tag, of whole spans on top of that, and of arcs.
    temperatures: np.ndarray | None = None
    span_temperature: float = 1.0
    temperature: float = 1.0
    # How far apart the scores lay when those were chosen, and how much that has grown.
    spread: float | None = None
    growth: float = 1.0
    # How often the teacher predicts each label.
    frequencies: np.ndarray | None = None

    def take_over(self, stored: Mapping[str, Any]) -> None:
        """Change in place, since the net, its teacher and its predictions share this."""
        vars(self).update(vars(Adjustments(**copy.deepcopy(stored))))
