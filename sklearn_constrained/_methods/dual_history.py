"""A record of the dual steps that stays within a fixed memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_BYTES = 32 * 2**20
_KEYS = ("step", "alpha", "violation", "multipliers")


class DualSteps(dict[str, np.ndarray]):
    """A table with a row for each dual step, and two columns for each constraint.

    ``"violation"`` and ``"multipliers"`` give those of all constraints as one matrix.
    """

    def __init__(self, arrays: dict[str, np.ndarray], names: Sequence[str]) -> None:
        super().__init__(step=arrays["step"], alpha=arrays["alpha"])
        self._matrices = {key: arrays[key] for key in ("violation", "multipliers")}
        for key, matrix in self._matrices.items():
            self.update(
                zip((f"{key}: {name}" for name in names), matrix.T, strict=True)
            )

    def __missing__(self, key: str) -> np.ndarray:
        return self._matrices[key]

    def __contains__(self, key: object) -> bool:
        return key in self._matrices or super().__contains__(key)

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (self | self._matrices,)


@dataclass(eq=False, repr=False)
class DualHistory:
    """Keeps every `stride`-th dual step and the latest; the stride doubles as needed."""

    n_constraints: int
    stride: int = 1
    n_seen: int = 0
    rows: list[tuple[object, ...]] = field(default_factory=list)

    def append(
        self, step: int, alpha: float, violation: np.ndarray, multipliers: np.ndarray
    ) -> None:
        rows = self.rows
        if (self.n_seen - 1) % self.stride:
            rows.pop()
        rows.append((step, alpha, violation, multipliers.copy()))
        self.n_seen += 1
        # The constant covers the Python objects around each row.
        if len(rows) * (2 * violation.nbytes + 400) > MAX_BYTES:
            *earlier, latest = rows
            self.rows = [*earlier[::2], latest]
            self.stride *= 2

    def as_arrays(self) -> dict[str, np.ndarray]:
        if self.rows:
            columns = list(map(np.array, zip(*self.rows, strict=True)))
        else:
            vectors = np.zeros((0, self.n_constraints))
            columns = [np.zeros(0, int), np.zeros(0), vectors, vectors]
        return dict(zip(_KEYS, columns, strict=True))

    def state(self) -> dict[str, object]:
        return {"stride": self.stride, "n_seen": self.n_seen, **self.as_arrays()}

    def restore(self, state: dict[str, Any]) -> None:
        self.stride = state["stride"]
        self.n_seen = state["n_seen"]
        self.rows = list(zip(*(state[key] for key in _KEYS), strict=True))
