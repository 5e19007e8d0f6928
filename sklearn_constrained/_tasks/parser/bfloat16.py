"""Run a parser's network with products of 16-bit floats."""

import warnings
from dataclasses import replace

import torch
from torch import nn

from sklearn_constrained._data.sentences.batch import SentenceBatch
from sklearn_constrained._tasks.parser.scorers import ParserScores


class _InBfloat16(nn.Module):
    """The weights stay as they are, and the scores come in float32."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: SentenceBatch) -> ParserScores:
        try:
            with torch.autocast(batch.lengths.device.type, torch.bfloat16):
                scores = self.network(batch)
        except RuntimeError as error:
            scores = self.network(batch)
            _warn_of_float32(f"the module fails under torch.autocast: {error}")
        tensors = {k: v for k, v in vars(scores).items() if torch.is_tensor(v)}
        return replace(scores, **{name: x.float() for name, x in tensors.items()})


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether a device multiplies such floats itself. To emulate that is slow."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.cpu._is_avx512_bf16_supported()
    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def in_bfloat16(network: nn.Module, device: torch.device) -> nn.Module:
    if has_bfloat16(device):
        return _InBfloat16(network)
    _warn_of_float32(f"this {device.type} device lacks it.")
    return network


def _warn_of_float32(cause: str) -> None:
    warnings.warn(
        f"inference_precision='bfloat16' gives way to float32, since {cause}",
        stacklevel=3,
    )
