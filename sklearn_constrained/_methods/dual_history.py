"""A record of the dual steps that stays within a fixed memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sklearn_constrained._utils.arrays import to_numpy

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


class DualHistory:
    """Keeps every `stride`-th dual step and the latest; the stride doubles as needed."""

    def __init__(self, n_constraints: int) -> None:
        self.n_constraints = n_constraints
        self.stride = 1
        self.n_seen = 0
        self.rows: list[tuple[object, ...]] = []

    def append(
        self, step: int, alpha: float, violation: Tensor, multipliers: Tensor
    ) -> None:
        if (self.n_seen - 1) % self.stride:
            self.rows.pop()
        vectors = to_numpy(violation).copy(), to_numpy(multipliers).copy()
        self.rows.append((step, alpha, *vectors))
        self.n_seen += 1
        # The constant covers the Python objects around each row.
        if len(self.rows) * (2 * vectors[0].nbytes + 400) > MAX_BYTES:
            *earlier, latest = self.rows
            self.rows = [*earlier[::2], latest]
            self.stride *= 2

    def as_arrays(self) -> dict[str, np.ndarray]:
        if not self.rows:
            vectors = np.zeros((0, self.n_constraints))
            return dict(
                zip(
                    _KEYS,
                    (np.zeros(0, int), np.zeros(0), vectors, vectors),
                    strict=True,
                )
            )
        return dict(
            zip(_KEYS, map(np.array, zip(*self.rows, strict=True)), strict=True)
        )

    def state(self) -> dict[str, object]:
        return {"stride": self.stride, "n_seen": self.n_seen, **self.as_arrays()}

    def restore(self, state: dict[str, Any]) -> None:
        self.stride = state["stride"]
        self.n_seen = state["n_seen"]
        self.rows = list(zip(*(state[key] for key in _KEYS), strict=True))
