"""The default torch modules, and the input of a custom sentence encoder."""

from .._public import publish
from ._encoder import BiLSTMEncoder
from ._mlp import MLP
from ._sentence_batch import SentenceBatch

__all__ = ["MLP", "BiLSTMEncoder", "SentenceBatch"]

publish(globals())
