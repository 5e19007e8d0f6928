"""The predictions that both classifiers offer."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import _check_sample_weight

from .._inputs import Batch
from .._targets import Targets, Taxonomy
from ..structures import check_k


class LabelPredictions(ABC):
    constraints: Any
    missing_label: Any

    @abstractmethod
    def _fitted(self) -> Self: ...

    @abstractmethod
    def _targets(self) -> Targets: ...

    @abstractmethod
    def _outputs(self) -> Any: ...

    @abstractmethod
    def _part_scores(self, X: Any) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield, in chunks, what each class or label adds to an output's score."""

    @abstractmethod
    def _best(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the codes of the predictions, in chunks."""

    @abstractmethod
    def _part_probabilities(self, X: Any) -> np.ndarray: ...

    def predict(self, X: Any) -> Any:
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
        targets = model._targets()
        return targets.join([targets.decode(codes) for codes in model._best(X)])

    def predict_top_k(self, X: Any, k: int) -> Any:
        """Return the `k` best outputs that satisfy the built-in rules, best first.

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
        model, results = self._fitted(), []
        outputs, targets = model._outputs(), model._targets()
        for scores, batch in model._part_scores(X):
            evidence = outputs.evidence(batch, outputs.valid)
            chosen = outputs.valid.structure.top_k(
                scores.astype(np.float64), evidence, int(k)
            )
            outputs.valid.refuse_empty(
                chosen[:, 0, 0] < 0, scores, evidence, batch.rows
            )
            if len(short := np.flatnonzero(chosen[:, -1, 0] < 0)):
                count = (chosen[short[0], :, 0] >= 0).sum()
                raise ValueError(
                    f"X[{batch.rows[short[0]]}] has only {count} valid outputs, "
                    f"fewer than k={k}."
                )
            flat = targets.decode(outputs.codes(chosen.reshape(-1, chosen.shape[2])))
            flat = flat.toarray() if targets.schema.get("sparse") else flat
            results.append(flat.reshape(len(batch), k, *flat.shape[1:]))
        return np.concatenate(results)

    def predict_node_proba(self, X: Any) -> dict[Hashable, np.ndarray]:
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
        outputs = model._outputs()
        by_label = outputs.by_label(torch.from_numpy(model._part_probabilities(X)))
        return dict(
            zip(outputs.labels.keys, by_label.clamp(max=1).numpy().T, strict=True)
        )

    def predict_deepest(self, X: Any, min_probability: float = 0.8) -> np.ndarray:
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
        targets = model._targets()
        taxonomy = targets.taxonomy if targets.form else Taxonomy.of(model.constraints)
        if taxonomy is None:
            raise ValueError("predict_deepest needs a Hierarchy among the constraints.")
        by_label = list(model.predict_node_proba(X).values())
        p = np.column_stack(
            [by_label[targets.labels.column(node)] for node in taxonomy.nodes]
        )
        is_sure = ~((p < min_probability) @ taxonomy.ancestry.T)
        merit = np.where(is_sure, taxonomy.ancestry.sum(1) + p / 2, 0)
        names = np.fromiter([*taxonomy.nodes, None], object)
        return names[np.where(is_sure.any(1), merit.argmax(1), -1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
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
        targets, start, right, known = model._targets(), 0, [], []
        codes = targets.encode(
            y, model.missing_label, unseen=len(targets.labels) + len(targets.classes)
        )
        for predicted in model._best(X):
            gold = codes[start : (start := start + len(predicted))]
            if gold.shape[0] == len(predicted):
                gold = (
                    gold if isinstance(gold, np.ndarray) else gold.toarray()
                ).reshape(len(predicted), -1)
                if targets.form in ("sets", "columns"):
                    # y does not show the ancestors, so only what `predict` returns counts.
                    predicted = targets.encode(
                        targets.decode(predicted), None, unseen=None
                    )
                right.append(
                    ((predicted.reshape(gold.shape) == gold) | (gold < 0)).all(1)
                )
                known.append((gold >= 0).any(1))
        if start != codes.shape[0]:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {start} and {codes.shape[0]}."
            )
        weights = _check_sample_weight(sample_weight, np.zeros(start), dtype=np.float64)
        if not (weights := weights * np.concatenate(known)).any():
            raise ValueError("y has no known label to score.")
        return float(np.average(np.concatenate(right), weights=weights))
