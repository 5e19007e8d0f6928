"""What a fit has settled, beside what it knows of its inputs and targets."""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FitRecord:
    seed: int
    # The groups of each rate's column.
    groups: dict[Hashable, list[Hashable]] = field(default_factory=dict)
    # Whether it trained on the valid outputs, and the constraints left out of their sum.
    on_valid: bool = False
    unsummed: list[str] | None = None
    # Models of format versions 1 and 2 keep slack losses that grow with the costs.
    has_unit_costs: bool = True
    # The rates, shares and heuristics that it knew. None before format version 4.
    rules: list[str] | None = None
