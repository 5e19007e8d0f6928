"""The default torch modules, and the input of a custom sentence encoder."""

from sklearn_constrained._data.sentences.batch import SentenceBatch
from sklearn_constrained._data.tables.preparation import _Preparation
from sklearn_constrained._features.monotone.module import (
    _Head,
    _Monotone,
)
from sklearn_constrained._tasks.sentences.encoder import (
    BiLSTMEncoder,
    _BiLSTM,
    _Speller,
)
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear, _InputLayer
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad
from sklearn_constrained._utils.dropout import _Dropout
from sklearn_constrained._utils.public import publish as _publish

__all__ = ["MLP", "BiLSTMEncoder", "SentenceBatch", "SparseLinear"]

_publish(
    globals(),
    pickled=[
        _BiLSTM,
        _Dropout,
        _Head,
        _InputLayer,
        _Monotone,
        _Preparation,
        _Speller,
        RowAdagrad,
    ],
)
