"""Sentences and their dependency trees, as users hold them."""

from ._diagram import ArcDiagram
from ._sentence import Sentence, as_sentences
from ._tree import Tree, as_tree, find_defect, has_crossing_arcs
