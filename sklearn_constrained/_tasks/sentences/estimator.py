"""What the tagger and the parser share in prediction."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from sklearn.utils import Tags

from sklearn_constrained._core.estimator import NeuralEstimator
from sklearn_constrained._core.head import Head
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.sentences.encoded import Sentences
from sklearn_constrained._tasks.sentences.task import SentenceTask

_Task = TypeVar("_Task", bound=SentenceTask)
_Head = TypeVar("_Head", bound=Head)


class SentenceEstimator(NeuralEstimator[_Task, _Head]):
    confidences_: dict[str, float]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.two_d_array = False
        takes.string = True
        takes.dict = True
        tags.target_tags.required = True
        return tags

    def _by_sentence(
        self,
        samples: Sentences,
        compute: Callable[[object, Batch], np.ndarray],
        empty: np.ndarray,
    ) -> list[np.ndarray]:
        """Compute something padded for each batch, and list it by sentence without padding."""
        results = [empty] * len(samples.sentences)
        for scores, batch in self._scores(samples, self._head()):
            rows = zip(
                batch.rows.tolist(),
                batch.lengths.tolist(),
                compute(scores, batch),
                strict=True,
            )
            for row, length, padded in rows:
                results[row] = padded[:length]
        return results
