"""What a sentence encoder receives."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

# Every vocabulary reserves these two numbers.
PADDING = 0
UNKNOWN = 1


@dataclass(frozen=True)
class SentenceBatch:
    """Sentences as padded tensors. In all numberings, 0 is padding and 1 is unknown.

    A custom ``module`` of the parser or the tagger maps this to a tensor of shape
    (batch, word, dim). If it is a class, it gets those of ``vocabulary_sizes`` (a dict
    from each of ``features`` to the number of its values), ``n_characters``,
    ``n_numbers`` and ``pretrained_dim`` that its signature names.

    Attributes
    ----------
    fields : dict of Tensor of shape (batch, word)
        The number of each word's value, for each of ``features`` that holds
        categories. Forms are lower-cased.
    lengths : Tensor of shape (batch,)
        The number of words in each sentence.
    words : list of tuple of str
        The forms as they came; empty if ``"form"`` is not among the features.
    counts : Tensor of shape (batch, word)
        How often each form occurs in the training data.
    spellings : Tensor of shape (n_spellings, characters)
        The characters of each distinct form, between two boundary marks. Of a long
        form, the beginning and the end.
    spelling_of : Tensor of shape (batch, word)
        Each word's row in `spellings`.
    pretrained : Tensor of shape (batch, word, dim) or None
        The vectors of the estimator's ``encoder``, if it has one.
    numbers : dict of Tensor of shape (batch, word, dim)
        The features that hold floats or vectors, standardised. Any ``word_vectors`` are
        under ``"form"``. ``n_numbers`` is the sum of their widths.
    """

    fields: dict[str, Tensor]
    lengths: Tensor
    words: list[tuple[str, ...]]
    counts: Tensor
    spellings: Tensor
    spelling_of: Tensor
    pretrained: Tensor | None = None
    numbers: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def mask(self) -> Tensor:
        """True for words and false for padding, of shape (batch, word)."""
        positions = torch.arange(self.counts.shape[1], device=self.lengths.device)
        return positions < self.lengths[:, None]

    def _select(self, rows: slice) -> "SentenceBatch":
        lengths = self.lengths[rows]
        cut = rows, slice(int(lengths.max()))
        return replace(
            self,
            fields={name: values[cut] for name, values in self.fields.items()},
            numbers={name: values[cut] for name, values in self.numbers.items()},
            lengths=lengths,
            words=self.words[rows],
            counts=self.counts[cut],
            spelling_of=self.spelling_of[cut],
            pretrained=None if self.pretrained is None else self.pretrained[cut],
        )
