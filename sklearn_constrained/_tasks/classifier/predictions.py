"""The methods that both classifiers offer, and what they need of either."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._audit.predictions import Unruled
from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.structures.public_structure import check_k
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.tables.torch_inputs import with_targets
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.listing import all_codes
from sklearn_constrained._tasks.classifier.reasons import unruled
from sklearn_constrained._tasks.classifier.targets import TableTargets, join_chunks
from sklearn_constrained._tasks.tables.task import check_lengths
from sklearn_constrained._utils.arrays import dense, sample_weights
from sklearn_constrained._utils.types import Codes


class ClassPredictions(ABC):
    """Predicts classes and labels from the hooks below."""

    _targets: TableTargets

    # These come from a base class that stands after this one.
    if TYPE_CHECKING:

        def _fitted(self) -> Self: ...

        def _head(self) -> ClassHead: ...

    @abstractmethod
    def _gains(self, X: object) -> Iterator[tuple[Tensor, Batch]]:
        """Yield, in chunks, what each class or label adds to an output's score."""

    @abstractmethod
    def _best(self, X: object) -> Iterator[np.ndarray]:
        """Yield the codes of the predictions, in chunks."""

    @abstractmethod
    def _part_probabilities(self, X: object) -> np.ndarray: ...

    @abstractmethod
    def _gold(self, y: object, *, unseen: int) -> Codes:
        """Return the codes by which predictions are judged."""

    @abstractmethod
    def _logits(self, X: object) -> np.ndarray:
        """Return the model's own, before any rule."""

    def _unruled(self, X: object) -> Iterator[Unruled]:
        head = self._head()
        logits = torch.from_numpy(self._logits(X))
        for gains, batch in self._gains(X):
            yield unruled(head, gains, logits[batch.rows], batch)

    def predict(self, X: object) -> Any:
        """Predict classes or labels.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        y : ndarray or sparse array
            In the form of the y of :meth:`fit`.
        """
        model = self._fitted()
        return join_chunks([model._targets.decode(codes) for codes in model._best(X)])

    def predict_top_k(self, X: object, k: int) -> np.ndarray:
        """Return the `k` best outputs that satisfy the enforced rules, best first.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.
        k : int
            If a sample has fewer valid outputs, a ValueError names it.

        Returns
        -------
        y : ndarray of shape (n_samples, k, ...)
            ``y[:, i]`` is in the form of a prediction, and dense.
        """
        check_k(k)
        model = self._fitted()
        results = []
        head = model._head()
        if head.decide_jointly:
            raise ValueError(
                f"Under {head.promised[0]}, rows are decided together, so predict_top_k "
                "has no answer."
            )
        for gains, batch in model._gains(X):
            chosen = head.top_k(head.shifted(gains, batch), batch, int(k))
            counts = (chosen[..., 0] >= 0).sum(1)
            is_short = counts < k
            if is_short.any():
                first = is_short.argmax()
                raise ValueError(
                    f"X[{batch.rows[first]}] has only {counts[first]} valid outputs, "
                    f"fewer than k={k}."
                )
            codes = head.codes(chosen.reshape(-1, chosen.shape[2]))
            flat = dense(model._targets.decode(codes))
            results.append(flat.reshape(len(batch), k, *flat.shape[1:]))
        return np.concatenate(results)

    def predict_node_proba(self, X: object) -> dict[Hashable, np.ndarray]:
        """Return the probability of every label that rules can name, ancestors included.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.

        Returns
        -------
        probabilities : dict
            From each of ``label_names_`` to an array of shape (n_samples,).
            ``pandas.DataFrame`` makes a table of it.
        """
        model = self._fitted()
        head = model._head()
        by_label = head.by_label(torch.from_numpy(model._part_probabilities(X)))
        return dict(zip(head.labels.keys, by_label.clamp(max=1).numpy().T, strict=True))

    def predict_deepest(self, X: object, min_probability: float = 0.8) -> np.ndarray:
        """Go down the hierarchy only as far as the model is sure.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame
            As in :meth:`fit`.
        min_probability : float, default=0.8
            The least probability of the node and of all above it.

        Returns
        -------
        nodes : ndarray of shape (n_samples,)
            The deepest such node, the likeliest of several, or None if there is none.
        """
        model = self._fitted()
        if not 0 <= min_probability <= 1:
            raise ValueError(
                f"min_probability must be from 0 to 1, got {min_probability!r}."
            )
        targets = model._targets
        head = model._head()
        taxonomy = getattr(targets, "taxonomy", None) or Taxonomy.of(head.choices.rules)
        if taxonomy is None:
            raise ValueError("predict_deepest needs a Hierarchy among the constraints.")
        by_label = np.column_stack(list(model.predict_node_proba(X).values()))
        if head.choices.functions.rules and head.is_set and all_codes(head) is None:
            # These probabilities ignore the functions, so only `predict` knows what is allowed.
            by_label = np.where(np.concatenate(list(model._best(X))), by_label, -1)
        # A label that the rules forbid is never sure enough.
        by_label[by_label == 0] = -1
        columns = list(map(targets.labels.column, taxonomy.nodes))
        return taxonomy.deepest(by_label[:, columns], min_probability)

    def score(self, X: object, y: object = None, sample_weight: object = None) -> float:
        """Return the share of samples whose known entries are all predicted right.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`. Rows of y with nothing known are skipped.

        Returns
        -------
        accuracy : float
        """
        model = self._fitted()
        targets = model._targets
        end = 0
        right = []
        known = []
        codes = model._gold(
            required(type(self).__name__, with_targets(X, y)),
            unseen=len(targets.labels) + len(targets.classes_),
        )
        for predicted in model._best(X):
            n_rows = len(predicted)
            start = end
            end += n_rows
            gold = dense(codes[start:end])
            if len(gold) == n_rows:
                gold = gold.reshape(n_rows, -1)
                is_same = targets.shown(predicted).reshape(n_rows, -1) == gold
                is_unknown = gold < 0
                right.append((is_same | is_unknown).all(1))
                known.append(~is_unknown.all(1))
        check_lengths(end, codes)
        weights = sample_weights(sample_weight, end) * np.concatenate(known)
        if not weights.any():
            raise ValueError("y has no known label to score.")
        return float(np.average(np.concatenate(right), weights=weights))
