"""Turn one form of X into another that holds the same data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_constrained._data.tables.inputs import TableInputs, as_table
from sklearn_constrained._data.tables.torch_inputs import (
    Entries,
    Items,
    TorchInput,
    is_keyed,
)
from sklearn_constrained._utils.frames import column_names, column_of, is_frame


def as_fitted(
    X: object,
    name: str,
    inputs: TableInputs | None,
    *,
    is_direct: bool,
    takes_anything: bool,
) -> Any:
    """Give X the form of the first fit, or for that fit one that can be read.

    X `is_direct` if it goes to a module of the user's. Their preprocessor `takes_anything`.
    """
    X = as_table(X)
    has_one_axis = isinstance(X, np.ndarray) and X.ndim == 1
    are_records = has_one_axis and len(X) > 0 and isinstance(X[0], Mapping)
    takes_dict: object
    if inputs is None or inputs.n_numbers is None:
        if isinstance(X, TorchInput) and not is_direct:
            raise ValueError(
                f"{name} is a dict or a Dataset, which needs a module of your own and "
                "no preprocessor. Otherwise pass an array or a DataFrame."
            )
        takes_dict = is_direct and (are_records or is_keyed(X))
        takes_frame = not takes_anything
    else:
        convention = inputs.convention
        takes_dict = is_direct and convention and convention.takes_dict
        takes_frame = not inputs.is_series
        if takes_dict is None:
            # A stored model may not know.
            return X
    if takes_dict and is_frame(X):
        names = column_names(X) or ()
        return Entries({str(x): column_of(X, i) for i, x in enumerate(names)})
    if takes_dict:
        return Items(X) if are_records else X
    if takes_frame and (are_records or is_keyed(X)):
        return _as_frame(X, inputs)
    return X.whole() if isinstance(X, Items) and not is_direct else X


def _as_frame(X: Any, inputs: TableInputs | None) -> object:
    """Make a frame of dicts, whose keys have no order."""
    import pandas as pd

    if is_keyed(X):
        frame = pd.DataFrame({name: X[:, i] for i, name in enumerate(X.columns)})
    else:
        frame = pd.DataFrame(list(X))
    place = {name: i for i, name in enumerate((inputs and inputs.names) or ())}
    return frame[sorted(frame, key=lambda name: place.get(name, len(place)))]
