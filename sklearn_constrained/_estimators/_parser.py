"""The dependency parser."""

from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import StrOptions
from torch import nn

from .._spaces._enforcing_trees import TreeEnforcer
from .._spaces._trees import LabelledTrees
from ..constraints._labels import LabelIndex
from ..datasets._sentence import Sentence, object_array
from ..datasets._tree import Tree, as_tree, find_defect, has_crossing_arcs
from ..metrics._attachment import attachment_scores
from ..modules._encoder import DROPOUT, BiLSTMEncoder
from ..modules._parsing import ParserHead
from ._arguments import unit_cost
from ._docstrings import with_shared_docs
from ._sentence_estimator import SentenceEstimator

# Eisner's algorithm is the more accurate until this share of trees is out of its reach.
_MOST_CROSSING_TREES = 0.1


@with_shared_docs
class StructuredSVMParser(SentenceEstimator):
    """A graph-based dependency parser, trained with a structured hinge loss.

    X holds sentences, and y a :class:`~sklearn_constrained.datasets.Tree` for each, or
    a plain list of heads for unlabelled parsing. Every prediction is a tree with one
    root.

    Parameters
    ----------
    {constraint_parameters}
    alpha_w : float, default=0.002
        The learning rate of the weights.
    rescaling : {"margin", "slack", "slack-margin"} or None, default="slack-margin"
        The structured hinge loss, or None for the log loss of each word's head.
    cost : float, default=None
        The cost of a wrong head or relation; None means 1.
    arc_scorer : {"biaffine", "mlp"}, default="biaffine"
        ``"mlp"`` is the scorer of Kiperwasser and Goldberg (2016). The biaffine scorer
        shares the default module's ``dropout``; over another module its rate is 0.33.
    decoder : {"auto", "eisner", "mst"}, default="auto"
        ``"eisner"`` forbids crossing arcs and ``"mst"`` allows them. ``"auto"`` allows
        them if more than a tenth of the training trees have any.
    {sentence_parameters}
    {training_parameters}

    Attributes
    ----------
    relations_ : list of str
        The relations of the training trees; empty for unlabelled parsing.
    decoder_ : {"eisner", "mst"}
        The decoder in use.
    {fitted_attributes}

    Examples
    --------
    >>> from sklearn_constrained.datasets import make_treebank
    >>> sentences, trees = make_treebank(100, random_state=0)
    >>> parser = StructuredSVMParser(max_epochs=5, random_state=0).fit(sentences, trees)
    >>> parser.predict([["the", "dog", "sees", "a", "cat", "."]])[0].heads
    (2, 3, 0, 5, 3, 3)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SentenceEstimator._parameter_constraints,
        "arc_scorer": [StrOptions({"biaffine", "mlp"})],
        "decoder": [StrOptions({"auto", "eisner", "mst"})],
    }
    _architecture_params = (*SentenceEstimator._architecture_params, "arc_scorer")
    _n_axes = 3
    _enforcer = TreeEnforcer

    def __init__(
        self,
        *,
        constraints: Any = None,
        warmup: float = 0.1,
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 2e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = "slack-margin",
        cost: float | None = None,
        slack_search: str = "hull",
        inference: str = "argmax",
        inference_time_limit: float | None = 10.0,
        arc_scorer: str = "biaffine",
        decoder: str = "auto",
        features: tuple[str, ...] = ("form",),
        max_sentence_length: int = 2000,
        encoder: Any = None,
        fine_tune: bool = False,
        alpha_encoder: float = 2e-5,
        module: Any = None,
        module_params: dict[str, Any] | None = None,
        optimizer: Any = torch.optim.Adam,
        optimizer_params: dict[str, Any] | None = None,
        average: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Any = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        max_grad_norm: float | None = None,
        warm_start: bool = False,
        checkpoint_dir: Any = None,
        callbacks: list[Any] | None = None,
        device: str | torch.device = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store(locals())

    @property
    def decoder_(self) -> str:
        """The decoder in use."""
        if not hasattr(self, "relations_"):
            raise AttributeError("decoder_ exists only after a fit.")
        return self._schema["decoder"] if self.decoder == "auto" else self.decoder

    def predict(self, X: Any) -> np.ndarray:
        """Parse sentences.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, a list of dicts or a ``Sentence``.

        Returns
        -------
        trees : ndarray of Tree, of shape (n_sentences,)
        """
        trees = {}
        for row, sentence, codes in self._decoded(X):
            heads, relations = codes.T.tolist()
            names = [self.relations_[i] for i in relations] if self.relations_ else None
            trees[row] = Tree._parsed(heads, names, sentence._columns.get("form"), {})
        return object_array([trees[row] for row in range(len(trees))])

    def score(self, X: Any, y: Any) -> float:
        """Return the labelled attachment score, or without relations the unlabelled.

        Parameters
        ----------
        X : list of sentences
            As in :meth:`predict`.
        y : list of Tree
            The gold trees. Those that are None are skipped.

        Returns
        -------
        las : float
            From 0 to 1, as the Universal Dependencies scorer computes it.
        """
        return attachment_scores(y, self.predict(X)).las

    def _read_targets(
        self, y: list[Any], sentences: list[Sentence], name: str
    ) -> list[Tree | None]:
        trees = [
            None if item is None else as_tree(item, f"{name}[{i}]")
            for i, item in enumerate(y)
        ]
        for i, (tree, sentence) in enumerate(zip(trees, sentences, strict=True)):
            if tree is None:
                continue
            if len(tree) != len(sentence):
                raise ValueError(
                    f"{name}[{i}] has {len(tree)} heads, but its sentence has "
                    f"{len(sentence)} words."
                )
            if defect := find_defect(tree.heads):
                raise ValueError(f"{name}[{i}] is not a tree: {defect}.")
        return trees

    def _learn_targets(self, targets: list[Tree]) -> None:
        arcs = {
            (relation, head == 0)
            for tree in targets
            if tree.relations
            for head, relation in zip(tree.heads, tree.relations, strict=True)
        }
        self.relations_ = sorted({relation for relation, _ in arcs})
        # A relation never seen on an arc from the root, or never elsewhere, stays so.
        forbidden = np.array(
            [
                [(r, at_root) not in arcs for r in self.relations_]
                for at_root in (True, False)
            ],
            bool,
        )
        forbidden[forbidden.all(1)] = False
        self._schema["forbidden_relations"] = forbidden
        crossing = np.mean([has_crossing_arcs(tree.heads) for tree in targets])
        self._schema["decoder"] = "mst" if crossing > _MOST_CROSSING_TREES else "eisner"

    def _encode_targets(
        self, targets: list[Tree | None], lengths: np.ndarray, *, strict: bool
    ) -> np.ndarray:
        number = {relation: i for i, relation in enumerate(self.relations_)}
        heads: list[int] = []
        relations: list[int] = []
        for row, (tree, length) in enumerate(
            zip(targets, lengths.tolist(), strict=True)
        ):
            names = tree.relations if tree is not None and tree.relations else ()
            if strict and (new := [name for name in names if name not in number]):
                raise ValueError(
                    f"y[{row}] has the relation {new[0]!r}, which the first fit lacked."
                )
            heads += [-1] * length if tree is None else tree.heads
            relations += [number.get(name, -1) for name in names] or [-1] * length
        return np.array([heads, relations], np.int64).T

    def _head(self, width: int) -> nn.Module:
        forbidden = torch.tensor(self._schema["forbidden_relations"])
        is_default = self._architecture["module"] in (None, BiLSTMEncoder)
        params = self._architecture["module_params"] if is_default else None
        dropout = (params or {}).get("dropout", DROPOUT)
        return ParserHead(width, self._architecture["arc_scorer"], dropout, forbidden)

    def _outputs(self) -> LabelledTrees:
        labels = LabelIndex({None: self.relations_}, exclusive=False)
        cost = float(unit_cost(self.cost, None))
        return LabelledTrees(
            labels, self._loss_settings(), cost, self.decoder_ == "eisner"
        )
