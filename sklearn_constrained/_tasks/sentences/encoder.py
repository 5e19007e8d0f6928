"""The default sentence encoder."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sklearn_constrained._data.sentences.batch import PADDING, UNKNOWN, SentenceBatch
from sklearn_constrained._utils.dropout import _Dropout

# A form is in few batches, so its vector must move further in each than other weights.
_FORM_SCALE = 4
DROPOUT = 0.33


class BiLSTMEncoder(nn.Module):
    """A bidirectional LSTM over words, their characters and their other features.

    The tagger's defaults are ``word_dim=64``, ``character_dim=96``, ``hidden_size=96``
    and ``word_dropout=1``.

    Parameters
    ----------
    vocabulary_sizes : dict
        The number of values of each feature. The estimator fills it in.
    n_characters : int
        The number of characters. The estimator fills it in.
    pretrained_dim : int, default=0
        The width of the vectors of ``encoder``. The estimator fills it in.
    word_dim, character_dim, feature_dim : int, default=100, 100, 50
        The widths of the vectors for a form, for its spelling (a convolution over its
        characters; 0 leaves it out) and for each other feature.
    hidden_size : int, default=128
        The width of each direction.
    n_layers : int, default=2
        The number of LSTM layers.
    dropout : float, default=0.33
        The share of units dropped in training, before and after each layer.
    word_dropout : float, default=0.25
        A form seen ``c`` times is hidden in training with probability
        ``word_dropout / (word_dropout + c)``, as in Kiperwasser and Goldberg (2016).
    n_numbers : int, default=0
        The width of all features that hold numbers. The estimator fills it in.
    """

    def __init__(
        self,
        vocabulary_sizes: Mapping[str, int],
        n_characters: int,
        pretrained_dim: int = 0,
        *,
        word_dim: int = 100,
        character_dim: int = 100,
        feature_dim: int = 50,
        hidden_size: int = 128,
        n_layers: int = 2,
        dropout: float = DROPOUT,
        word_dropout: float = 0.25,
        n_numbers: int = 0,
    ) -> None:
        super().__init__()
        self.word_dropout = word_dropout
        self.features = list(vocabulary_sizes)
        widths = [
            word_dim if name == "form" else feature_dim for name in vocabulary_sizes
        ]
        tables = list(map(nn.Embedding, vocabulary_sizes.values(), widths))
        self.embeddings = nn.ModuleList(tables)
        for name, table in zip(vocabulary_sizes, tables, strict=True):
            # A rare form gets few updates, so it must not start as noise.
            nn.init.normal_(table.weight, std=0.08 if name == "form" else 1.0)
        self.speller = None
        if "form" in vocabulary_sizes and character_dim:
            self.speller = _Speller(n_characters, character_dim)
            widths.append(character_dim)
        # One number alone would often be lost to dropout, so it is spread out first.
        self.numbers = nn.Linear(n_numbers, feature_dim) if n_numbers else None
        width = sum(widths) + pretrained_dim + (feature_dim if n_numbers else 0)
        self.layers = nn.ModuleList(
            _BiLSTM(2 * hidden_size if layer else width, hidden_size)
            for layer in range(max(n_layers, 1))
        )
        self.dropout = _Dropout(dropout)

    def forward(self, batch: SentenceBatch) -> Tensor:
        """Return vectors of shape (batch, word, 2 * hidden_size)."""
        counts = batch.counts
        batch_size, width = counts.shape
        parts = []
        for name, embedding in zip(self.features, self.embeddings, strict=True):
            values = batch.fields[name]
            is_form = name == "form"
            if is_form and self.training:
                draws = torch.rand_like(counts) * (self.word_dropout + counts)
                values = values.masked_fill(draws < self.word_dropout, UNKNOWN)
            parts.append(embedding(values) * (_FORM_SCALE if is_form else 1))
        if self.speller is not None:
            spellings = self.speller(batch.spellings)
            parts.append(nn.functional.embedding(batch.spelling_of, spellings))
        if batch.numbers:
            parts.append(self.numbers(torch.cat([*batch.numbers.values()], -1)))  # type: ignore[misc]
        if batch.pretrained is not None:
            parts.append(batch.pretrained)
        states = torch.cat(parts, -1).transpose(0, 1).flatten(0, 1)
        reversal = _reversal(batch.lengths, width)
        for layer in self.layers:
            states = layer(self.dropout(states), reversal, batch_size)
        return self.dropout(states).unflatten(0, (width, batch_size)).transpose(0, 1)


class _Speller(nn.Module):
    """The strongest response of each filter to any three adjacent characters."""

    def __init__(
        self, n_characters: int, width: int, character_width: int = 32
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(n_characters, character_width)
        self.filters = nn.Linear(3 * character_width, width)

    def forward(self, spellings: Tensor) -> Tensor:
        trigrams = spellings.unfold(1, 3, 1)
        # Repeating the first trigram in place of padding leaves the maximum as it is.
        trigrams = trigrams.where(trigrams[..., 2:] != PADDING, trigrams[:, :1])
        responses = self.filters(self.embedding(trigrams).flatten(2))
        # `amax` is the faster forward, and `max` the faster backward.
        strongest = responses.max(1).values if self.training else responses.amax(1)
        # Maxima share a large offset, which dropout would turn into noise.
        return nn.functional.layer_norm(strongest, strongest.shape[1:])


class _BiLSTM(nn.Module):
    """Two one-way LSTMs, since packed sequences miss the fast CPU kernel."""

    def __init__(self, n_inputs: int, hidden_size: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(n_inputs, hidden_size)
        self.leftward = nn.LSTM(n_inputs, hidden_size)

    def forward(self, states: Tensor, reversal: Tensor, batch_size: int) -> Tensor:
        def run(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
            return lstm(inputs.unflatten(0, (-1, batch_size)))[0].flatten(0, 1)

        leftward = run(self.leftward, states.index_select(0, reversal))
        rightward = run(self.rightward, states)
        return torch.cat([rightward, leftward.index_select(0, reversal)], 1)


def _reversal(lengths: Tensor, width: int) -> Tensor:
    """Order the rows of (word * batch) so that sentences reverse and padding stays."""
    device = lengths.device
    batch_size = len(lengths)
    positions = torch.arange(width, device=device)[:, None]
    mirrored = torch.where(positions < lengths, lengths - 1 - positions, positions)
    rows = mirrored * batch_size + torch.arange(batch_size, device=device)
    return rows.flatten()
