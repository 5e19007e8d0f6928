"""Other libraries' estimators in a model file, by way of skops."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn

# skops trusts most of scikit-learn. These hold plain data too, and run no code of a file's
# choice.
_TRUSTED = [
    "numpy.dtype",
    "scipy.interpolate._bsplines.BSpline",
    "sklearn.compose._column_transformer.make_column_selector",
]


class Untrusted(Exception):
    """Some types could run code, so nothing was unpacked."""


@dataclass
class Packed:
    """An estimator as bytes, with the version of scikit-learn that made them, if known."""

    data: np.ndarray
    version: str | None = None

    @classmethod
    def of(cls, estimator: object, parameter: str) -> "Packed":
        """Pack an estimator, or raise if it could not be loaded again."""
        import skops.io

        try:
            with warnings.catch_warnings(action="ignore"):
                data = skops.io.dumps(_with_sorted_vocabularies(estimator))
                packed = cls(np.frombuffer(data, np.uint8), sklearn.__version__)
                try:
                    packed.unpack([])
                except Untrusted:
                    packed.unpack(list(packed.untrusted([])))
        # What skops raises depends on the object that it cannot handle.
        except Exception as error:
            raise ValueError(
                f"A model file cannot hold this {parameter}: {error}. Replace a lambda or a "
                "local function by one that can be imported, or store the model with pickle."
            ) from error
        return packed

    def untrusted(self, trusted: Sequence[str]) -> set[str]:
        import skops.io

        types = skops.io.get_untrusted_types(data=self.data.tobytes())
        return set(types).difference(_TRUSTED, trusted)

    def unpack(self, trusted: Sequence[str]) -> object:
        import skops.io

        try:
            return skops.io.loads(self.data.tobytes(), trusted=[*_TRUSTED, *trusted])
        except skops.io.exceptions.UntrustedTypesFoundException:
            raise Untrusted from None


def _with_sorted_vocabularies(estimator: object) -> object:
    """Copy an estimator, and sort the words of its vectorisers, which spell the texts."""
    parts: dict[int, Any] = {}
    copied = copy.deepcopy(estimator, parts)
    for part in parts.values():
        words = getattr(part, "__dict__", {}).get("vocabulary_")
        if isinstance(words, dict):
            part.vocabulary_ = dict(sorted(words.items(), key=lambda item: item[1]))
    return copied
