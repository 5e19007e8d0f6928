"""The fixed first layer of `preprocessor="auto"`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

# A scaled value stays as it is up to the first size, and never passes the second.
_NEAR = 5.0
_FARTHEST = 10.0


def bounded(values: Tensor) -> Tensor:
    """Let values beyond `_NEAR` grow only by their log, which keeps a long tail in order."""
    near = values.clamp(-_NEAR, _NEAR)
    reach = _FARTHEST - _NEAR
    return near + (values - near).asinh().clamp(-reach, reach)


def ramps(X: Tensor, lows: Tensor, highs: Tensor) -> Tensor:
    """Rise from -1/2 to 1/2 as each column of X goes from its low to its high."""
    return ((X - lows) / (highs - lows).clamp(min=1e-30)).clamp(0, 1) - 0.5


def with_values(X: Tensor, values: Tensor) -> Tensor:
    """Give a sparse tensor other values in the same places."""
    return torch.sparse_coo_tensor(
        X.indices(), values, X.shape, is_coalesced=True, check_invariants=False
    )


class _Preparation(nn.Module):
    """Applies a `Scaling`. As a layer it costs memory for one batch, and is exported too."""

    factor: Tensor
    centre: Tensor | None
    fill: Tensor | None
    flagged: Tensor
    ramp_columns: Tensor
    ramp_lows: Tensor
    ramp_highs: Tensor
    code_columns: Tensor
    codes: Tensor
    is_bounded = False

    def __init__(
        self, arrays: Mapping[str, np.ndarray | None], *, is_bounded: bool
    ) -> None:
        super().__init__()
        self.is_bounded = is_bounded
        for name, array in arrays.items():
            tensor = None if array is None else torch.tensor(array)
            self.register_buffer(name, tensor, persistent=False)
        self.only_multiplies = self.centre is None and not any(
            map(len, (self.flagged, self.ramp_columns, self.codes))
        )

    def forward(self, X: Tensor) -> Tensor:
        if X.is_sparse:
            if self.only_multiplies:
                values = X.values() * self.factor[X.indices()[1]]
                return with_values(X, bounded(values) if self.is_bounded else values)
            X = X.to_dense()
        given = X
        if self.fill is not None:
            X = torch.where(X.isnan(), self.fill, X)
        scaled = (X if self.centre is None else X - self.centre) * self.factor
        parts = [bounded(scaled) if self.is_bounded else scaled]
        if len(self.flagged):
            parts.append(given[:, self.flagged].isnan().to(X))
        if len(self.ramp_columns):
            parts.append(
                ramps(X[:, self.ramp_columns], self.ramp_lows, self.ramp_highs)
            )
        if len(self.codes):
            parts.append((X[:, self.code_columns] == self.codes).to(X))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
