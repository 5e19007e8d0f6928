"""Sentences and trees, file formats, and generated data."""

from .._sentences import ArcDiagram, Sentence, Tree
from .._utils import publish as _publish
from ._arff import read_hierarchical_arff
from ._conll import read_conll, write_conll
from ._conllu import read_conllu, write_conllu
from ._fetch import fetch_treebank
from ._generators import make_treebank

__all__ = [
    "ArcDiagram",
    "Sentence",
    "Tree",
    "fetch_treebank",
    "make_treebank",
    "read_conll",
    "read_conllu",
    "read_hierarchical_arff",
    "write_conll",
    "write_conllu",
]

_publish(globals())
