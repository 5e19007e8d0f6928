"""Dropout that draws few random bits, since drawing them is slow on a CPU."""

import torch
from torch import Tensor, nn


class _Dropout(nn.Module):
    """Inverted dropout, with the rate rounded to a multiple of 1/256."""

    def __init__(self, rate: float, name: str = "dropout") -> None:
        super().__init__()
        if not isinstance(rate, int | float) or not 0 <= rate < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, got {rate!r}.")
        self.cutoff = min(round(256 * rate), 255)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.cutoff:
            return x
        words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()]
        keep = (draws >= self.cutoff).view(torch.uint8).view(x.shape).to(x.dtype)
        return x * keep.mul_(256 / (256 - self.cutoff))

    def extra_repr(self) -> str:
        return f"{self.cutoff / 256:.3f}"
