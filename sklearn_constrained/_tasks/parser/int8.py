"""A copy of a parser whose arcs and relations are scored with 8-bit integers."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor, nn

from sklearn_constrained._utils.kernel import kernel

_ZERO_POINT = 128
_LARGEST_INPUT = 127
# Without VNNI, a processor adds two products in 16 bits. Larger weights would overflow.
_LARGEST_WEIGHT = 63
# A narrower layer would save less time than rounding its input takes.
_NARROWEST = 64


@kernel
def _round_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row a scale of its own, so that no sentence depends on its batch."""
    rounded = np.empty(rows.shape, np.uint8)
    scales = np.empty((len(rows), 1), np.float32)
    bits = rows.view(np.int32)
    width: Any = uint64(rows.shape[1])
    for row in range(uint64(len(rows))):
        # The bits of absolute values sort as the values do, with NaN last, and vectorise.
        largest = np.int32(1 << 24)
        for i in range(width):
            largest = max(largest, np.int32(bits[row, i] & 0x7FFFFFFF))
        scales[row, 0] = np.int32(largest).view(np.float32) / _LARGEST_INPUT
        factor = np.float32(1 / scales[row, 0])
        middle = np.float32(_ZERO_POINT + 0.5)
        for i in range(width):
            rounded[row, i] = np.int32(rows[row, i] * factor + middle)
    return rounded, scales


class _Int8Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.scales = weight.abs().amax(1).clamp(min=1e-30) / _LARGEST_WEIGHT
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        rounded = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.offsets = weight.new_zeros(len(weight)) if bias is None else bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).contiguous().numpy()
        rounded, scales = map(torch.from_numpy, _round_rows(rows))
        factors = rounded, 1.0, _ZERO_POINT, self.packed, self.scales, self.zero_points
        plain_output = None, 1.0, 0, torch.float32, "none", list[Any](), ""
        products = torch.ops.onednn.qlinear_pointwise(*factors, *plain_output)
        torch.addcmul(self.offsets, products, scales, out=products)
        return products.unflatten(0, inputs.shape[:-1])


def _obstacle(network: Any) -> str | None:
    """Say why 8-bit products cannot run here. torch offers them only through oneDNN."""
    if not network.head.root.is_cpu:
        return "it runs on the CPU only"
    # The largest values show an overflow.
    ones = torch.ones(2, _NARROWEST)
    try:
        products = _Int8Linear(ones, None)(ones)
    except (AttributeError, RuntimeError) as error:
        return f"this processor or build of torch lacks it ({error})"
    is_right = torch.allclose(products, ones @ ones.T, rtol=1e-3)
    return None if is_right else "this processor gets its products wrong"


@torch.no_grad()
def quantized_module(network: Any) -> nn.Module:
    """Convert a parser's head. All weights stay shared."""
    if obstacle := _obstacle(network):
        warnings.warn(
            f"inference_precision='int8' gives way to float32: {obstacle}.",
            stacklevel=2,
        )
        return network
    shared = (*network.parameters(), *network.buffers(), network.pretrained)
    quantized = copy.deepcopy(network, {id(x): x for x in shared})
    for parent in list(quantized.head.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and child.out_features >= _NARROWEST:
                setattr(parent, name, _Int8Linear(child.weight, child.bias))
    return quantized
