"""Rules from a tree or graph of labels."""

import graphlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ._inequalities import Inequality, LogicRule, Statement
from ._labels import LabelIndex, plain
from ._protocol import as_list


@dataclass(repr=False)
class Hierarchy(LogicRule):
    """A child implies each of its parents, with a multiplier for each edge.

    Parameters
    ----------
    edges : list of (child, parent)
        A tree, a forest or any graph without cycles.
    exhaustive : bool, default=False
        Also, a parent needs at least one of its children.
    exclusive : bool, default=False
        Also, the children of one parent exclude each other. Labels without a parent
        are not siblings; use :class:`ExactlyOne` for them.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.

    Examples
    --------
    >>> taxonomy = Hierarchy([("dog", "animal"), ("cat", "animal")], exclusive=True)
    >>> taxonomy.names
    ['dog implies animal', 'cat implies animal', 'animal has at most one child']
    >>> taxonomy.close([[1, 0, 0]], label_names=["dog", "cat", "animal"])
    array([[1, 0, 1]])
    """

    edges: list[Any]
    _: KW_ONLY
    exhaustive: bool = False
    exclusive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.edges, dict):
            raise ValueError(
                "Hierarchy takes (child, parent) pairs, such as d.items()."
            )
        self.edges = as_list(getattr(self.edges, "values", self.edges), self, "edges")
        for position, edge in enumerate(self.edges):
            if not isinstance(edge, list | tuple | np.ndarray) or len(edge) != 2:
                raise ValueError(f"edges[{position}] is {edge!r}, not (child, parent).")
        try:
            graphlib.TopologicalSorter(self._children()).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise ValueError(f"The hierarchy has a cycle: {cycle}.") from None

    def _pairs(self) -> list[tuple[Hashable, Hashable]]:
        return list(dict.fromkeys((plain(a), plain(b)) for a, b in self.edges))

    def _children(self) -> dict[Hashable, list[Hashable]]:
        children: dict[Hashable, list[Hashable]] = {}
        for child, parent in self._pairs():
            children.setdefault(parent, []).append(child)
        return children

    def _statements(self) -> Iterator[Statement]:
        for child, parent in self._pairs():
            yield Statement(
                f"{child} implies {parent}", [Inequality((child,), (parent,), 0)]
            )
        for parent, children in self._children().items():
            if self.exhaustive:
                needs_child = Inequality((parent,), tuple(children), 0)
                yield Statement(f"{parent} needs a child", [needs_child])
            if self.exclusive and len(children) > 1:
                one_child = Inequality(tuple(children), (), 1)
                yield Statement(f"{parent} has at most one child", [one_child])

    def close(self, Y: Any, label_names: Iterable[Hashable] | None = None) -> Any:
        """Add to each row the ancestors of its labels.

        Parameters
        ----------
        Y : DataFrame, array-like or sparse matrix of shape (n_samples, n_labels)
            1 marks a label. Other values, such as a mark for "unknown", stay unless a
            descendant is 1.
        label_names : list, default=None
            The columns of `Y`. By default those of a DataFrame, or else the numbers.

        Returns
        -------
        closed : DataFrame, ndarray or sparse matrix
            A copy of `Y` with the ancestors set.
        """
        values = sparse.csr_array(Y) if sparse.issparse(Y) else np.asarray(Y)
        if values.ndim != 2:
            raise ValueError(
                f"Y must have a column for each label, got {values.shape}."
            )
        if label_names is None:
            label_names = getattr(Y, "columns", range(values.shape[1]))
        labels = LabelIndex({None: label_names}, exclusive=False)
        if len(labels) != values.shape[1]:
            raise ValueError(f"Got {len(labels)} names for {values.shape[1]} columns.")
        children, parents = np.array([labels.locate(list(e)) for e in self._pairs()]).T
        step_up = sparse.csr_array(
            (np.ones(len(children), bool), (children, parents)),
            shape=(len(labels),) * 2,
        )
        closed = newest = sparse.csr_array(values == 1)
        while (newest := (newest @ step_up) > closed).nnz:
            closed = closed + newest
        if sparse.issparse(Y):
            return type(Y)(
                values - values * closed + closed if Y.dtype != bool else closed
            )
        if hasattr(Y, "mask") and hasattr(Y, "columns"):
            return Y.mask(closed.toarray(), 1).astype(Y.dtypes)
        return np.where(closed.toarray(), np.ones((), values.dtype), values)
