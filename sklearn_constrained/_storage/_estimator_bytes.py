"""Other libraries' estimators in a model file, by way of skops."""

import warnings
from dataclasses import dataclass

import numpy as np

# skops trusts scikit-learn's own estimators. These hold plain data too, and run no code of a
# file's choice.
_TRUSTED = [
    "numpy.dtype",
    "scipy.interpolate._bsplines.BSpline",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.compose._column_transformer._RemainderColsList",
]


@dataclass
class Packed:
    data: np.ndarray


def packed(estimator: object) -> Packed | None:
    """Return None for an estimator that `unpacked` would refuse."""
    import skops.io

    try:
        with warnings.catch_warnings(action="ignore"):
            data = skops.io.dumps(estimator)
            skops.io.loads(data, trusted=_TRUSTED)
    # What skops raises depends on the object that it cannot handle.
    except Exception:
        return None
    return Packed(np.frombuffer(data, np.uint8))


def unpacked(data: np.ndarray) -> object:
    import skops.io

    return skops.io.loads(data.tobytes(), trusted=_TRUSTED)
