"""What a fit has settled, beside what it knows of its inputs and targets."""

from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FitRecord:
    seed: int
    # The `random_state` that gives this seed. None before format version 5.
    random_state: int | None = None
    # The groups that rules found in each column.
    groups: dict[Hashable, list[Hashable]] = field(default_factory=dict)
    # Whether it trained on the valid outputs, and the constraints left out of their sum.
    on_valid: bool = False
    unsummed: list[str] | None = None
    # Models of format versions 1 and 2 keep slack losses that grow with the costs.
    has_unit_costs: bool = True
