"""Word vectors from a Hugging Face encoder."""

import json
import math
import os
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sklearn_constrained._utils.optional import import_extra
from sklearn_constrained._utils.types import FilePath

_MAX_WINDOW = 512
# Architectures whose unused layers can simply be dropped.
_WITH_LAYER_LIST = ("bert", "camembert", "electra", "roberta", "xlm-roberta")
# The most padded subwords in one call of the model.
_SUBWORDS_PER_CALL = 1024

Words = tuple[str, ...]


class PretrainedWords(nn.Module):
    """Gives each word the mean vector of its subwords, and zeros if it has none.

    `description` holds all but the weights as plain data, so that a stored model needs
    neither the network nor the encoder's folder.
    """

    def __init__(
        self, model: Any, description: dict[str, Any], *, fine_tune: bool
    ) -> None:
        super().__init__()
        self.model = model.requires_grad_(fine_tune)
        self.description = description
        self.fine_tune = fine_tune
        config = model.config
        self.width = config.hidden_size
        depth = config.num_hidden_layers
        # Syntax is clearest in the middle layers; the last ones serve pretraining.
        first = depth if fine_tune else depth // 3 + 1
        last = depth if fine_tune else math.ceil(0.75 * depth)
        self.layers = slice(first, last + 1)
        if config.model_type in _WITH_LAYER_LIST:
            del model.encoder.layer[last:]
        tokenizers = import_extra("tokenizers", "pretrained")
        tokenizer = tokenizers.Tokenizer.from_str(description["tokenizer"])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer = tokenizer
        probe = tokenizer.encode(["a"], is_pretokenized=True)
        inside = [i for i, word in enumerate(probe.word_ids) if word is not None]
        self.prefix = probe.ids[: inside[0]]
        self.suffix = probe.ids[inside[-1] + 1 :]
        self.window = description["window"] - len(self.prefix + self.suffix)
        self._known: dict[Words, Tensor] | None = None

    @classmethod
    def download(cls, name: FilePath, *, fine_tune: bool) -> Self:
        """Load an encoder by its name or folder, and check that it can encode words."""
        transformers = import_extra("transformers", "pretrained")
        name = os.fspath(name)
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, add_prefix_space=True, trust_remote_code=False
            )
            model = transformers.AutoModel.from_pretrained(
                name, trust_remote_code=False
            ).float()
        except (OSError, ValueError) as error:
            raise ValueError(
                f"encoder={name!r} could not be loaded: {error}"
            ) from error
        config = model.config
        if config.is_encoder_decoder or not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError(
                f"encoder={name!r} must be a plain encoder with a fast tokenizer."
            )
        # XLNet states "no limit" as -1, and RoBERTa reserves two of its positions.
        limit = getattr(config, "max_position_embeddings", None) or 0
        positions = limit - 2 if limit > 0 else math.inf
        description = {
            "config": config.to_json_string(use_diff=False),
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "window": int(min(tokenizer.model_max_length, positions, _MAX_WINDOW)),
            "running_text": True,
        }
        try:
            encoder = cls(model, description, fine_tune=fine_tune)
            if encoder.window < 1:
                raise ValueError("it has no room for a word")
            with torch.no_grad():
                encoder._encode([("a", "trial"), ("run",)])
        except Exception as error:
            raise ValueError(
                f"encoder={name!r}, a {type(model).__name__}, does not give a vector for "
                f"each subword of a text: {error}"
            ) from error
        return encoder

    @classmethod
    def rebuild(cls, description: dict[str, Any], *, fine_tune: bool) -> Self:
        """Make the same architecture, one of those in `transformers`, without weights."""
        transformers = import_extra("transformers", "pretrained")
        # These settings can name code, which a stored model must not choose.
        unsafe = ("auto_map", "implementation", "quantization_config")
        stored = json.loads(description["config"])
        settings = {k: v for k, v in stored.items() if not any(x in k for x in unsafe)}
        config = transformers.AutoConfig.for_model(**settings)
        model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        return cls(model.float(), description, fine_tune=fine_tune)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.fine_tune)

    @contextmanager
    def remembering(self, sentences: Iterable[Words]) -> Iterator[None]:
        """If frozen, encode these sentences now, and any other one only once."""
        self._known = None if self.fine_tune else {}
        try:
            if not self.fine_tune:
                self.eval()
                ordered = sorted(dict.fromkeys(sentences), key=len)
                for start in range(0, len(ordered), 256):
                    self._frozen(ordered[start : start + 256])
            yield
        finally:
            self._known = None

    def forward(self, sentences: list[Words]) -> Tensor:
        vectors = self._encode(sentences) if self.fine_tune else self._frozen(sentences)
        padded = pad_sequence(vectors, batch_first=True)
        return padded.to(self.model.device, torch.float32)

    @torch.no_grad()
    def _frozen(self, sentences: list[Words]) -> list[Tensor]:
        """Encode without gradients, and only once while `remembering`."""
        known = {} if self._known is None else self._known
        new = [words for words in dict.fromkeys(sentences) if words not in known]
        if new:
            vectors = self._encode(new)
            if known is self._known:
                # Half precision halves what a fit holds.
                vectors = [x.to("cpu", torch.float16) for x in vectors]
            known.update(zip(new, vectors, strict=True))
        return [known[words] for words in sentences]

    def _subwords(self, words: Words) -> tuple[list[int], list[int]]:
        """Return the subwords of a sentence, and the word that each belongs to."""
        tokenizer = self.tokenizer
        # A word such as "[SEP]" is text. A copy of the tokenizer forgets this.
        tokenizer.encode_special_tokens = True
        composed = [unicodedata.normalize("NFC", str(word)) for word in words]
        if not self.description.get("running_text"):
            # Models of format version 1 were trained on words split one at a time.
            pieces = tokenizer.encode(
                composed, is_pretokenized=True, add_special_tokens=False
            )
            return pieces.ids, pieces.word_ids
        # Only in running text does every tokenizer see the spaces between the words.
        pieces = tokenizer.encode(" ".join(composed), add_special_tokens=False)
        gaps = [end - 1 for end in accumulate(len(word) + 1 for word in composed[:-1])]
        return pieces.ids, [bisect(gaps, start) for start, _ in pieces.offsets]

    def _encode(self, sentences: list[Words]) -> list[Tensor]:
        """Return the vectors of each sentence's words, as (word, width)."""
        pieces = list(map(self._subwords, sentences))
        windows = [list(self._windows(ids)) for ids, _ in pieces]
        states = iter(self._run([ids for parts in windows for ids, _ in parts]))
        width = self.width
        vectors = []
        for words, (_, word_of), parts in zip(sentences, pieces, windows, strict=True):
            subwords = torch.cat([next(states)[kept] for _, kept in parts])
            owners = subwords.new_tensor(word_of, dtype=torch.long)
            sums = subwords.new_zeros(len(words), width).index_add(0, owners, subwords)
            vectors.append(nn.functional.layer_norm(sums, (width,)))
        return vectors

    def _windows(self, ids: list[int]) -> Iterator[tuple[list[int], slice]]:
        """Yield the model's inputs, each with the part that has context on both sides."""
        window = self.window
        prefix = self.prefix
        n = len(ids)
        margin = window // 4 if n > window else 0
        stride = window - 2 * margin
        for first in range(0, max(n, 1), stride):
            start = max(first - margin, 0)
            shown = prefix + ids[start : start + window] + self.suffix
            offset = len(prefix) + first - start
            yield shown or [0], slice(offset, offset + min(stride, n - first))

    def _run(self, inputs: list[list[int]]) -> list[Tensor]:
        """Return the states of each input, computed in groups of similar length."""
        model = self.model
        numbers = range(len(inputs))
        order = sorted(numbers, key=lambda i: -len(inputs[i]))
        states: dict[int, Tensor] = {}
        while order:
            count = max(_SUBWORDS_PER_CALL // len(inputs[order[0]]), 1)
            group = order[:count]
            order = order[count:]
            rows = [torch.tensor(inputs[i], device=model.device) for i in group]
            ids = pad_sequence(rows, batch_first=True, padding_value=-1)
            layers = model(
                input_ids=ids.clamp(min=0),
                attention_mask=(ids >= 0).long(),
                output_hidden_states=True,
            ).hidden_states
            means = torch.stack(layers[self.layers]).mean(0)
            states.update(zip(group, means, strict=True))
        return [states[i] for i in numbers]
