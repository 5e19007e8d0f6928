"""The default torch modules, and the input of a custom sentence encoder."""

from .._utils import publish as _publish
from ._dropout import _Dropout
from ._encoder import DROPOUT, BiLSTMEncoder, _BiLSTM, _Speller
from ._int8 import quantized_module
from ._mlp import MLP, SparseLinear, _InputLayer
from ._monotone import ANYTHING, NOTHING, UNITS, _Head, _Monotone
from ._network import SentenceNetwork, TagHead
from ._parsing import FORBIDDEN, ParserHead, ParserScores
from ._preparation import _Preparation, with_values
from ._pretrained import PretrainedWords
from ._sentence_batch import PADDING, UNKNOWN, SentenceBatch

__all__ = ["MLP", "BiLSTMEncoder", "SentenceBatch", "SparseLinear"]

_publish(
    globals(),
    pickled=[_BiLSTM, _Dropout, _Head, _InputLayer, _Monotone, _Preparation, _Speller],
)
