"""The network of a tagger or a parser: encoders, and a head on top."""

from dataclasses import replace

from torch import Tensor, nn

from sklearn_constrained._data.sentences.batch import SentenceBatch


class SentenceNetwork(nn.Module):
    def __init__(self, pretrained: nn.Module | None, encoder: nn.Module) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.encoder = encoder
        # The estimator sets it, once it has seen how wide the encoder's vectors are.
        self.head: nn.Module

    def encode(self, batch: SentenceBatch) -> Tensor:
        if self.pretrained is not None:
            batch = replace(batch, pretrained=self.pretrained(batch.words))
        return self.encoder(batch)

    def forward(self, batch: SentenceBatch) -> object:
        return self.head(self.encode(batch).contiguous(), batch.lengths)


class TagHead(nn.Linear):
    """The logits of all tasks, side by side."""

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(words)
