"""Open pickles that name a class by the file in which format 4 had it.

An estimator's pickle names no file. But that of a tree, a preprocessor, a whole module, or a
search with a module in its grid does.
"""

import sys
from types import ModuleType

from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import Tree
from sklearn_constrained._data.tables.encoding import Encoding
from sklearn_constrained._data.tables.inputs import TableInputs
from sklearn_constrained._data.tables.scaling import Scaling
from sklearn_constrained._features.monotone.feature import MonotoneColumns
from sklearn_constrained._tasks.parser.scorers import (
    BiaffineArcs,
    MLPArcs,
    ParserHead,
    Relations,
)
from sklearn_constrained._tasks.sentences.encoder import BiLSTMEncoder
from sklearn_constrained._tasks.sentences.network import SentenceNetwork, TagHead
from sklearn_constrained._tasks.sentences.pretrained import PretrainedWords
from sklearn_constrained._tasks.tables.mlp import MLP, SparseLinear
from sklearn_constrained._tasks.tables.preprocessing import (
    AutomaticPreprocessor,
    Reader,
)
from sklearn_constrained._tasks.tables.row_adagrad import RowAdagrad

_PATHS = (
    "_estimators", "_estimators._preprocessing", "_training", "_training._row_adagrad",
    "_inputs", "_inputs._encoding", "_inputs._scaling", "_inputs._table_inputs",
    "_sentences", "_sentences._sentence", "_sentences._tree", "modules._encoder",
    "modules._mlp", "modules._network", "modules._parsing", "modules._pretrained",
)  # fmt: skip
_CLASSES = (
    AutomaticPreprocessor, Reader, RowAdagrad, Encoding, Scaling, TableInputs,
    MonotoneColumns, Sentence, Tree, BiLSTMEncoder, MLP, SparseLinear, SentenceNetwork,
    TagHead, ParserHead, MLPArcs, BiaffineArcs, Relations, PretrainedWords,
)  # fmt: skip


def register_former_paths() -> None:
    classes = ModuleType(__name__)
    vars(classes).update({kind.__name__: kind for kind in _CLASSES})
    sys.modules.update({f"sklearn_constrained.{path}": classes for path in _PATHS})
