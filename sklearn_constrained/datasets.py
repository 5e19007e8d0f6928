"""Sentences and trees, file formats, and generated data."""

from sklearn_constrained._data.sentences.conll import read_conll, write_conll
from sklearn_constrained._data.sentences.conllu import read_conllu, write_conllu
from sklearn_constrained._data.sentences.diagram import ArcDiagram
from sklearn_constrained._data.sentences.fetch import fetch_treebank
from sklearn_constrained._data.sentences.generators import make_treebank
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._data.sentences.tree import Tree
from sklearn_constrained._features.taxonomy.arff import read_hierarchical_arff
from sklearn_constrained._utils.public import publish as _publish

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
