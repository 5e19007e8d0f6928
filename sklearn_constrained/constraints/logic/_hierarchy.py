"""Rules from a tree or graph of labels."""

import graphlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._utils import is_missing, plain
from .._inequalities import Inequality, LogicRule, Statement
from .._labels import LabelIndex
from .._protocol import as_list


def is_empty(cell: Any) -> bool:
    return is_missing(cell) or (isinstance(cell, str) and not cell.strip())


def split_path(path: Any, sep: str) -> tuple[Any, ...]:
    """Return the steps of a path, without the empty cells that pad a short one."""
    if isinstance(path, str):
        return tuple(step.strip() for step in path.split(sep))
    steps = list(map(plain, path)) if isinstance(path, Iterable) else [plain(path)]
    while steps and is_empty(steps[-1]):
        steps.pop()
    return tuple(steps)


@dataclass(repr=False)
class Hierarchy(LogicRule):
    """A child implies each of its parents, with a multiplier for each edge.

    Parameters
    ----------
    edges : list of (child, parent)
        A tree, a forest or any graph without cycles. A DataFrame with these two columns
        works too. An empty parent, such as None or NaN, marks a label without one.
    exhaustive : bool, default=False
        Also, a parent needs at least one of its children.
    exclusive : bool, default=False
        Also, the children of one parent exclude each other. Labels without a parent
        are not siblings; use :class:`ExactlyOne` for them.
    sep : str, default=None
        Separates the steps of a path in y, as :meth:`from_paths` sets it.
    form : {"log", "linear"}, default="log"
        The soft form that training uses.
    name : str, default=None
        Shown in reports, plots and errors.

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
    sep: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.edges, dict):
            raise ValueError(
                "Hierarchy takes (child, parent) pairs. Use Hierarchy.from_dict for a dict."
            )
        if hasattr(self.edges, "is_directed"):
            raise ValueError(
                "Use Hierarchy.from_graph, and state the graph's direction."
            )
        is_table = hasattr(self.edges, "columns")
        self.edges = as_list(
            np.asarray(self.edges) if is_table else self.edges, self, "edges"
        )
        for position, edge in enumerate(self.edges):
            if not isinstance(edge, list | tuple | np.ndarray) or len(edge) != 2:
                raise ValueError(f"edges[{position}] is {edge!r}, not (child, parent).")
            if is_empty(edge[0]):
                raise ValueError(f"edges[{position}] is {edge!r}, which has no child.")
        try:
            graphlib.TopologicalSorter(self._children()).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise ValueError(f"The hierarchy has a cycle: {cycle}.") from None

    @classmethod
    def from_paths(cls, paths: Iterable[Any], sep: str = ">", **options: Any) -> Self:
        """Build a tree from the paths that lead to its labels.

        A label is named by its last step. If several labels have the same last step,
        each is named by its whole path, as in ``"sport>other"``.

        Parameters
        ----------
        paths : list of str or of tuples
            Each from the top down. Spaces around a step are dropped.
        sep : str, default=">"
            Separates the steps of a string.
        **options
            As in the constructor.

        Returns
        -------
        hierarchy : Hierarchy

        Examples
        --------
        >>> Hierarchy.from_paths(["sport > tennis", "politics"]).edges
        [('sport', None), ('tennis', 'sport'), ('politics', None)]
        """
        if isinstance(paths, str):
            raise ValueError(f"from_paths takes a list of paths, got {paths!r}.")
        nodes: dict[tuple[Any, ...], None] = {}
        for position, path in enumerate(paths):
            steps = split_path(path, sep)
            if not steps or any(map(is_empty, steps)):
                raise ValueError(
                    f"paths[{position}] is {path!r}, which has an empty step."
                )
            nodes.update((steps[: depth + 1], None) for depth in range(len(steps)))
        uses = Counter(steps[-1] for steps in nodes)
        names = {
            steps: steps[-1] if uses[steps[-1]] == 1 else sep.join(map(str, steps))
            for steps in nodes
        }
        edges = [(names[steps], names.get(steps[:-1])) for steps in nodes]
        return cls(edges, sep=sep, **options)

    @classmethod
    def from_dict(cls, mapping: Mapping[Any, Any], **options: Any) -> Self:
        """Build a hierarchy from a nested dict, or from a dict of parents.

        Parameters
        ----------
        mapping : dict
            If any value is a dict, a list or a set, each key maps to its children, or to
            None if it has none. Otherwise each key maps to its parent, or to None.
        **options
            As in the constructor.

        Returns
        -------
        hierarchy : Hierarchy

        Examples
        --------
        >>> Hierarchy.from_dict({"animal": {"dog": ["puppy"]}}).names
        ['dog implies animal', 'puppy implies dog']
        >>> Hierarchy.from_dict({"dog": "animal"}).names
        ['dog implies animal']
        """
        containers = Mapping | list | tuple | set | frozenset
        if not any(isinstance(value, containers) for value in mapping.values()):
            return cls(list(mapping.items()), **options)
        edges: list[Any] = []
        pending: list[tuple[Any, Any]] = [(None, mapping)]
        seen = set()
        for parent, below in pending:
            if (parent, id(below)) in seen:
                continue
            seen.add((parent, id(below)))
            if isinstance(below, Mapping):
                edges += [(child, parent) for child in below]
                pending += below.items()
            elif isinstance(below, containers):
                is_set = isinstance(below, set | frozenset)
                pending += [
                    (parent, x) for x in (sorted(below, key=repr) if is_set else below)
                ]
            elif not is_empty(below):
                edges.append((below, parent))
        return cls(edges, **options)

    @classmethod
    def from_graph(cls, graph: Any, *, direction: str, **options: Any) -> Self:
        """Build a hierarchy from a directed graph, such as a ``networkx.DiGraph``.

        Parameters
        ----------
        graph : object with ``nodes`` and ``edges``
        direction : {"parent_to_child", "child_to_parent"}
            Which way its edges point. Both are in use, so there is no default.
        **options
            As in the constructor.

        Returns
        -------
        hierarchy : Hierarchy
        """
        if direction not in ("parent_to_child", "child_to_parent"):
            raise ValueError(
                f"direction must be 'parent_to_child' or 'child_to_parent', got {direction!r}."
            )
        if not getattr(graph, "is_directed", lambda: True)():
            raise ValueError("The graph must be directed.")
        step = 1 if direction == "child_to_parent" else -1
        edges = [tuple(edge[:2])[::step] for edge in graph.edges]
        children = {child for child, _ in edges}
        return cls(
            [(n, None) for n in graph.nodes if n not in children] + edges, **options
        )

    def _nodes(self) -> list[Hashable]:
        named = (plain(node) for edge in self.edges for node in edge)
        return list(dict.fromkeys(node for node in named if not is_empty(node)))

    def _pairs(self) -> list[tuple[Hashable, Hashable]]:
        pairs = ((plain(a), plain(b)) for a, b in self.edges if not is_empty(b))
        return list(dict.fromkeys(pairs))

    def _children(self) -> dict[Hashable, list[Hashable]]:
        children: dict[Hashable, list[Hashable]] = {}
        for child, parent in self._pairs():
            children.setdefault(parent, []).append(child)
        return children

    def _statements(self) -> Iterator[Statement]:
        for child, parent in self._pairs():
            yield Statement(
                self._named(f"{child} implies {parent}"),
                [Inequality((child,), (parent,), 0)],
            )
        for parent, children in self._children().items():
            if self.exhaustive:
                needs_child = Inequality((parent,), tuple(children), 0)
                yield Statement(self._named(f"{parent} needs a child"), [needs_child])
            if self.exclusive and len(children) > 1:
                one_child = Inequality(tuple(children), (), 1)
                yield Statement(
                    self._named(f"{parent} has at most one child"), [one_child]
                )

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
        pairs = [labels.locate(list(edge)) for edge in self._pairs()]
        children, parents = np.array(pairs, int).reshape(-1, 2).T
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
