"""The default torch modules, and the input of a custom sentence encoder."""

from .._public import publish as _publish
from ._dropout import _Dropout
from ._encoder import BiLSTMEncoder, _BiLSTM, _Speller
from ._mlp import MLP, _InputLayer
from ._sentence_batch import SentenceBatch

__all__ = ["MLP", "BiLSTMEncoder", "SentenceBatch"]

_publish(globals(), pickled=[_BiLSTM, _Dropout, _InputLayer, _Speller])
