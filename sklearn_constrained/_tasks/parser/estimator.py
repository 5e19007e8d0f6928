"""The dependency parser."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from sklearn.utils._param_validation import StrOptions

from sklearn_constrained._core.feature import FitArguments, FitOnlyRules
from sklearn_constrained._core.parameters import POSITIVE, takes_nested
from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._features.heuristics.feature import Heuristics
from sklearn_constrained._features.teacher import SELF_TRAINING, TreeTeacher
from sklearn_constrained._tasks.docstrings import with_shared_docs
from sklearn_constrained._tasks.parser.bfloat16 import in_bfloat16
from sklearn_constrained._tasks.parser.head import TreeHead
from sklearn_constrained._tasks.parser.scores import attachment_scores
from sklearn_constrained._tasks.parser.targets import FIRST_TAG, TreeTargets
from sklearn_constrained._tasks.parser.task import TreeParams, TreeTask
from sklearn_constrained._tasks.sentences.estimator import SentenceEstimator
from sklearn_constrained._tasks.sentences.task import SENTENCE_PARAMETERS
from sklearn_constrained._tasks.sentences.temperatures import ArcTemperature
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.types import (
    Cost,
    Device,
    FilePath,
    LabelNames,
    ModuleMaker,
    OptimizerMaker,
    RandomSeed,
    Scoring,
)


@with_shared_docs
class StructuredSVMParser(SentenceEstimator[TreeTask, TreeHead], TreeParams):
    """A graph-based dependency parser, trained with a structured hinge loss.

    X holds sentences, and y a :class:`~sklearn_constrained.datasets.Tree` for each, or
    a plain list of heads for unlabelled parsing. None stands for an unknown head,
    relation or tree. Every prediction is a tree with one root.

    Parameters
    ----------
    {constraint_parameters}
    {dual_parameters}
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
    inference_precision : {"float32", "bfloat16"}, default="float32"
        ``"bfloat16"`` predicts faster, and changes a few doubtful arcs. On a processor that
        lacks it, it warns and uses float32. It can be changed after the fit.
    label_names : list of str, default=None
        Relations to know besides those in y, so that a rule can name one that a fold lacks.
    {sentence_parameters}
    {search_parameters}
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

    _parameter_constraints: ClassVar = (
        SENTENCE_PARAMETERS
        | SELF_TRAINING
        | {
            "arc_scorer": [StrOptions({"biaffine", "mlp"})],
            "decoder": [StrOptions({"auto", "eisner", "mst"})],
            "inference_precision": [StrOptions({"float32", "bfloat16"})],
            "tasks": [list, tuple],
            "cost": [POSITIVE, Mapping, "array-like", None],
            "label_names": ["array-like", None],
        }
    )

    relations_: list[str]
    _targets: TreeTargets
    _task_class = TreeTask
    _features = FitOnlyRules, Heuristics, TreeTeacher, ArcTemperature

    @takes_nested
    def __init__(
        self,
        *,
        constraints: Constraints = None,
        warmup: float | str = "auto",
        d: int = 0,
        beta: float = 0.0,
        alpha_w: float = 2e-3,
        alpha_lambda: float | str = "auto",
        rescaling: str | None = "margin",
        cost: Cost = None,
        slack_search: str = "hull",
        inference: str = "auto",
        inference_time_limit: float | None = 10.0,
        arc_scorer: str = "biaffine",
        decoder: str = "auto",
        features: tuple[str, ...] = ("form",),
        max_sentence_length: int = 2000,
        encoder: FilePath | None = None,
        fine_tune: bool = False,
        alpha_encoder: float = 2e-5,
        module: ModuleMaker = None,
        module_params: dict[str, object] | None = None,
        optimizer: OptimizerMaker = torch.optim.Adam,
        optimizer_params: dict[str, object] | None = None,
        average: bool | str = "auto",
        early_stopping: bool = False,
        scoring: Scoring = None,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        max_grad_norm: float | None = None,
        warm_start: bool = False,
        checkpoint_dir: FilePath | None = None,
        callbacks: list[object] | None = None,
        device: Device = "cpu",
        random_state: RandomSeed = None,
        verbose: int = 0,
        output_space: str = "auto",
        self_training: float | str = "auto",
        tasks: tuple[str, ...] = (),
        inference_precision: str = "float32",
        label_names: LabelNames = None,
        penalize: str = "auto",
        batch_unit: str = "auto",
        word_vectors: int | str = "auto",
    ) -> None:
        super().__init__(
            constraints=constraints,
            warmup=warmup,
            d=d,
            beta=beta,
            alpha_w=alpha_w,
            alpha_lambda=alpha_lambda,
            inference=inference,
            module=module,
            module_params=module_params,
            optimizer=optimizer,
            optimizer_params=optimizer_params,
            average=average,
            early_stopping=early_stopping,
            scoring=scoring,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            max_epochs=max_epochs,
            batch_size=batch_size,
            max_grad_norm=max_grad_norm,
            warm_start=warm_start,
            checkpoint_dir=checkpoint_dir,
            callbacks=callbacks,
            device=device,
            random_state=random_state,
            verbose=verbose,
            label_names=label_names,
            output_space=output_space,
            penalize=penalize,
        )
        self.self_training = self_training
        self.rescaling = rescaling
        self.cost = cost
        self.slack_search = slack_search
        self.inference_time_limit = inference_time_limit
        self.arc_scorer = arc_scorer
        self.decoder = decoder
        self.features = features
        self.batch_unit = batch_unit
        self.word_vectors = word_vectors
        self.max_sentence_length = max_sentence_length
        self.encoder = encoder
        self.fine_tune = fine_tune
        self.alpha_encoder = alpha_encoder
        self.tasks = tasks
        self.inference_precision = inference_precision

    @property
    def decoder_(self) -> str:
        """The decoder in use."""
        return self._task.decoder

    def _module_for_prediction(self) -> tuple[torch.nn.Module, torch.device]:
        module, device = super()._module_for_prediction()
        if self.inference_precision == "float32":
            return module, device
        return in_bfloat16(module, device), device

    @with_shared_docs
    def fit(
        self,
        X: object,
        y: object,
        *,
        X_unlabeled: object = None,
        X_val: object = None,
        y_val: object = None,
    ) -> Self:
        """Train the network and the multipliers.

        Parameters
        ----------
        X : list of sentences
            Each a list of strings, a list of dicts or a ``Sentence``.
        y : list
            The tree of each sentence. None makes a sentence unlabelled.
        {fit_parameters}

        Returns
        -------
        self : object
        """
        return self._fit(FitArguments(X, y, X_unlabeled, X_val, y_val))

    def predict(
        self, X: object, *, known: object = None, brackets: object = None
    ) -> np.ndarray:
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
        task = model._task
        targets = model._targets
        samples = task.samples_within(X, known, brackets)
        predict = partial(
            model._head().predict, given=known is not None or brackets is not None
        )
        codes = model._by_sentence(
            samples, predict, np.zeros((0, FIRST_TAG + len(targets.task_tags)), int)
        )
        return object_array(list(map(targets.decode, codes, samples.sentences)))

    def predict_proba(
        self, X: object, *, known: object = None, brackets: object = None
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
            model._head().marginals, given=known is not None or brackets is not None
        )
        samples = model._task.samples_within(X, known, brackets)
        tables = model._by_sentence(samples, compute, np.zeros((0, 1)))
        return object_array([p[:, : len(p) + 1].copy() for p in tables])

    def score(self, X: object, y: Iterable[object]) -> float:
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
        scores = attachment_scores(y, self.predict(X))
        return scores.las if self.relations_ else scores.uas
