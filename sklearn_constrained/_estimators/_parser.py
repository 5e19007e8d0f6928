"""The dependency parser."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.utils._param_validation import StrOptions
from torch import nn

from .._inputs import Sentences
from .._outputs import FIRST_TAG, TreeOutputs
from .._sentences import Sentence, Tree, as_tree, find_defect, has_crossing_arcs
from .._utils import object_array, unknown
from ..constraints import LabelIndex
from ..metrics import attachment_scores
from ..modules import DROPOUT, BiLSTMEncoder, ParserHead, int8_twin
from ._arguments import unit_cost
from ._docstrings import with_shared_docs
from ._parameters import POSITIVE
from ._prepared import prepared
from ._sentence_estimator import SentenceEstimator

# Eisner's algorithm is the more accurate until this share of trees is out of its reach.
_MOST_CROSSING_TREES = 0.1
_UNKNOWN = None, "_"
# A treebank of this many words repays a wider encoder with more dropout.
_MANY_WORDS = 100_000
_LARGER_ENCODER = {"hidden_size": 160, "dropout": 0.4, "word_dropout": 1.0}


@with_shared_docs
class StructuredSVMParser(SentenceEstimator):
    """A graph-based dependency parser, trained with a structured hinge loss.

    X holds sentences, and y a :class:`~sklearn_constrained.datasets.Tree` for each, or
    a plain list of heads for unlabelled parsing. None stands for an unknown head,
    relation or tree. Every prediction is a tree with one root.

    Parameters
    ----------
    {constraint_parameters}
    alpha_w : float, default=0.002
        The learning rate of the weights.
    rescaling : {"margin", "slack", "slack-margin"} or None, default="margin"
        The structured hinge loss of the tree, or None for the log loss of each word's head.
        Relations always train on the log loss.
    cost : float or dict, default=None
        The cost of a wrong head; None means 1. A dict such as ``{"nsubj": 3, "punct": 0.2}``
        gives it by the word's gold relation, and 1 for the others.
    arc_scorer : {"biaffine", "mlp"}, default="biaffine"
        ``"mlp"`` is the scorer of Kiperwasser and Goldberg (2016). The biaffine scorer
        shares the default module's ``dropout``; over another module its rate is 0.33.
    decoder : {"auto", "eisner", "mst"}, default="auto"
        ``"eisner"`` forbids crossing arcs and ``"mst"`` allows them. ``"auto"`` allows
        them if more than a tenth of the training trees have any.
    tasks : tuple of str, default=()
        Fields of the training words, such as ``"upos"``, that the parser also learns to
        predict. New sentences do not need them, and their trees carry them as ``tags``.
    inference_precision : {"float32", "int8"}, default="float32"
        ``"int8"`` parses faster on a CPU, and changes a few doubtful arcs. Where it cannot
        run, it warns and uses float32. It can be changed after the fit.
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
        "inference_precision": [StrOptions({"float32", "int8"})],
        "tasks": [list, tuple],
        "cost": [POSITIVE, Mapping, None],
    }
    _architecture_params = (
        *SentenceEstimator._architecture_params,
        "arc_scorer",
        "tasks",
    )
    _output_params = (*SentenceEstimator._output_params, "decoder")
    _has_arcs = True

    def __init__(
        self,
        *,
        constraints: Any = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 2e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = "margin",
        cost: float | Mapping[str, float] | None = None,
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
        output_space: str = "all",
        self_training: float | str = "auto",
        tasks: tuple[str, ...] = (),
        inference_precision: str = "float32",
    ) -> None:
        self._store(locals())

    @property
    def decoder_(self) -> str:
        """The decoder in use."""
        if not hasattr(self, "relations_"):
            raise AttributeError("decoder_ exists only after a fit.")
        return self._schema["decoder"] if self.decoder == "auto" else self.decoder

    def predict(self, X: Any, *, known: Any = None, brackets: Any = None) -> np.ndarray:
        """Parse sentences.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, dicts or tokens, or a ``Sentence``.
        known : list, default=None
            In the form of y: heads and relations that are certain, and None elsewhere.
        brackets : list, default=None
            For each sentence a list of ``(start, end)``. The words ``sentence[start:end]``
            then hang together: only one of them has its head outside.

        Returns
        -------
        trees : ndarray of Tree, of shape (n_sentences,)
        """
        model = self._fitted()
        samples, task_tags = (
            model._samples_around(X, known, brackets),
            model._schema["task_tags"],
        )
        decode = partial(
            model._decode,
            model._outputs(),
            given=known is not None or brackets is not None,
        )
        trees = []
        results = model._by_sentence(
            samples, decode, np.zeros((0, FIRST_TAG + len(task_tags)), int)
        )
        for sentence, codes in zip(samples.sentences, results, strict=True):
            heads, relations, *columns = codes.T.tolist()
            names = (
                [model.relations_[i] for i in relations] if model.relations_ else None
            )
            tags = {
                task: tuple(values[i] for i in own)
                for (task, values), own in zip(task_tags.items(), columns, strict=True)
            }
            trees.append(
                Tree._parsed(heads, names, sentence._columns.get("form"), tags)
            )
        return object_array(trees)

    def predict_proba(
        self, X: Any, *, known: Any = None, brackets: Any = None
    ) -> np.ndarray:
        """Return how likely each word is to have each head, summed over all trees.

        Parameters
        ----------
        X, known, brackets
            As in :meth:`predict`.

        Returns
        -------
        marginals : ndarray of shape (n_sentences,)
            For a sentence of n words an array of shape (n, n + 1), in which head 0 is the
            root. Each row adds up to 1. Rules on relations do not change them.
        """
        model = self._fitted()
        compute = partial(
            model._outputs().marginals, given=known is not None or brackets is not None
        )
        tables = model._by_sentence(
            model._samples_around(X, known, brackets), compute, np.zeros((0, 1))
        )
        return object_array([own[:, : len(own) + 1].copy() for own in tables])

    def _samples_around(self, X: Any, known: Any, brackets: Any) -> Sentences:
        samples = self._samples_knowing(X, known)
        if brackets is not None:
            samples.brackets = [list(() if own is None else own) for own in brackets]
            if len(samples.brackets) != len(samples.lengths):
                raise ValueError(
                    f"Got brackets for {len(samples.brackets)} of "
                    f"{len(samples.lengths)} sentences."
                )
            for row, (spans, n) in enumerate(
                zip(samples.brackets, samples.lengths, strict=True)
            ):
                for span in spans:
                    is_pair = np.shape(span) == (2,) and all(
                        isinstance(x, Integral) for x in span
                    )
                    if not (is_pair and 0 <= span[0] < span[1] <= n):
                        raise ValueError(
                            f"brackets[{row}] has {span!r}, not (start, end) within 0 to {n}."
                        )
        return samples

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
            if tree.heads.count(None) == len(tree) and not any(tree.relations or ()):
                trees[i] = None
        return trees

    def _learn_targets(self, targets: list[Tree], sentences: list[Sentence]) -> None:
        named = {relation for tree in targets for relation in tree.relations or ()}
        self.relations_ = sorted(named - {*_UNKNOWN})
        attached = {
            (relation, head == 0)
            for tree in targets
            for head, relation in zip(tree.heads, tree.relations or (), strict=False)
            if head is not None
        }
        seen = {relation for relation, _ in attached}
        # A relation never seen on an arc from the root, or never elsewhere, stays so.
        forbidden = np.array(
            [
                [r in seen and (r, at_root) not in attached for r in self.relations_]
                for at_root in (True, False)
            ],
            bool,
        )
        forbidden[forbidden.all(1)] = False
        self._schema["forbidden_relations"] = forbidden
        self._schema["hinge_on_relations"] = False
        if sum(map(len, targets)) >= _MANY_WORDS:
            self._schema["module_defaults"] = dict(_LARGER_ENCODER)
        crossing = np.mean([has_crossing_arcs(tree.heads) for tree in targets])
        self._schema["decoder"] = "mst" if crossing > _MOST_CROSSING_TREES else "eisner"
        self._schema["task_tags"] = {
            task: self._tags_of(task, sentences) for task in self.tasks
        }

    def _tags_of(self, task: str, sentences: list[Sentence]) -> list[Any]:
        if task in self.features:
            raise ValueError(
                f"{task!r} is in both tasks and features. The parser would read "
                "what it is to predict."
            )
        tags = {
            tag for sentence in sentences for tag in sentence._columns.get(task, ())
        }
        if not tags - {*_UNKNOWN}:
            raise ValueError(
                f"tasks has {task!r}, but no word of X has a value in that field."
            )
        # Among features, "_" is a word that has none.
        return sorted(tags - ({None} if task == "feats" else {*_UNKNOWN}), key=str)

    def _set_targets(
        self, samples: Sentences, targets: list[Tree | None], name: str, *, strict: bool
    ) -> None:
        number = dict.fromkeys(_UNKNOWN, -1) | {
            x: i for i, x in enumerate(self.relations_)
        }
        heads: list[int] = []
        relations: list[int] = []
        for row, (tree, length) in enumerate(
            zip(targets, samples.lengths.tolist(), strict=True)
        ):
            names = tree.relations if tree is not None and tree.relations else ()
            if strict and (new := [x for x in names if x not in number]):
                raise ValueError(
                    f"{name}[{row}] has the relation {new[0]!r}, which the first fit lacked."
                )
            heads += (
                [-1] * length
                if tree is None
                else [-1 if x is None else x for x in tree.heads]
            )
            relations += [number.get(x, -1) for x in names] or [-1] * length
        columns = [heads, relations]
        for task, tags in self._schema["task_tags"].items():
            number = {} if name == "known" else {tag: i for i, tag in enumerate(tags)}
            values = (
                v
                for s in samples.sentences
                for v in s._columns.get(task, [None] * len(s))
            )
            columns.append([number.get(value, -1) for value in values])
        samples.set_targets(np.array(columns, np.int64).T)

    def _wanted_steps(self) -> int:
        """Tags that the parser must predict take longer to learn than tags that it reads."""
        return 8000 if self.tasks else super()._wanted_steps()

    def _module(self) -> tuple[nn.Module, torch.device]:
        module, device = super()._module()
        if self.inference_precision == "float32":
            return module, device
        # Validation predicts while the weights still change.
        key = str(device), self.net_.dual_.primal_steps
        twin = prepared(self.net_.prepared_, "int8", key, lambda: int8_twin(module))
        return twin, device

    def _head(self, width: int) -> nn.Module:
        forbidden = torch.tensor(self._schema["forbidden_relations"])
        is_default = self._architecture["module"] in (None, BiLSTMEncoder)
        params = self._architecture["module_params"] if is_default else None
        defaults = (
            self._schema["module_defaults"]
            if self._architecture["module"] is None
            else {}
        )
        dropout = (defaults | (params or {})).get("dropout", DROPOUT)
        n_tags = sum(map(len, self._schema["task_tags"].values()))
        return ParserHead(
            width, self._architecture["arc_scorer"], dropout, forbidden, n_tags
        )

    def _new_outputs(self) -> TreeOutputs:
        relations = LabelIndex({None: self.relations_}, exclusive=False)
        by_relation = isinstance(self.cost, Mapping)
        return TreeOutputs(
            relations,
            self._choices(1.0 if by_relation else float(unit_cost(self.cost, None))),
            hinge_on_relations=self._schema["hinge_on_relations"],
            relation_costs=_costs_by_relation(self.cost, self.relations_)
            if by_relation
            else None,
            projective=self.decoder_ == "eisner",
            tag_sizes=list(map(len, self._schema["task_tags"].values())),
        )


def _costs_by_relation(cost: Any, relations: list[str]) -> np.ndarray:
    """Return a cost for each relation and for an unknown one. Subtypes follow their type."""
    types = [str(name).partition(":")[0] for name in relations]
    for name, value in cost.items():
        if name not in relations and name not in types:
            raise unknown("relation in cost:", name, relations)
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"cost[{name!r}] must be a number above 0, got {value!r}.")
    own = [
        cost.get(name, cost.get(kind, 1))
        for name, kind in zip(relations, types, strict=True)
    ]
    return np.array([*own, 1], float)
