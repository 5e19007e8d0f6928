"""Rules from a tree or graph of labels."""

import graphlib
import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.protocol import as_list
from sklearn_constrained._features.taxonomy.sources import (
    edges_of_dict,
    edges_of_graph,
    edges_of_paths,
    edges_of_table,
    in_one_case,
    is_empty,
    level_columns,
    table_columns,
    table_pairs,
    with_one_spelling,
)
from sklearn_constrained._logic.inequalities import Inequality, LogicRule, Statement
from sklearn_constrained._utils.frames import column_names, is_frame


@dataclass(repr=False)
class Hierarchy(LogicRule):
    """A child implies each of its parents, with a multiplier for each edge.

    Parameters
    ----------
    edges : list of (child, parent)
        A tree, a forest or any graph without cycles. A DataFrame with these two columns
        works too, in the other order if their names say so. An empty parent, such as
        None or NaN, marks a label without one.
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

    # Its nodes are not all classes.
    _names_classes = False

    def __post_init__(self) -> None:
        super().__post_init__()
        edges = self.edges
        if isinstance(edges, dict):
            raise ValueError(
                "Hierarchy takes (child, parent) pairs. Use Hierarchy.from_dict for a dict."
            )
        if hasattr(edges, "is_directed"):
            raise ValueError(
                "Use Hierarchy.from_graph, and state the graph's direction."
            )
        if is_frame(edges):
            edges = edges_of_table(edges)
        self.edges = as_list(edges, self, "edges")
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
    def from_paths(
        cls,
        paths: Iterable[object],
        sep: str = ">",
        *,
        name: str | None = None,
        form: str = "log",
        exhaustive: bool = False,
        exclusive: bool = False,
    ) -> Self:
        """Build a tree from the paths that lead to its labels.

        A label is named by its last step. If several labels have the same last step,
        each is named by its whole path, as in ``"sport>other"``.

        Parameters
        ----------
        paths : list of str or of tuples, or DataFrame
            Each from the top down. Spaces around a step are dropped. So are a file's blank
            lines, comments that begin with ``#`` and a space, and an identifier before every
            line.
        sep : str, default=">"
            Separates the steps of a string.
        name, form, exhaustive, exclusive
            As in the constructor.

        Returns
        -------
        hierarchy : Hierarchy

        Examples
        --------
        >>> Hierarchy.from_paths(["sport > tennis", "politics"]).edges
        [('sport', None), ('tennis', 'sport'), ('politics', None)]
        """
        if is_frame(paths):
            names = column_names(paths) or []
            paths = table_columns(paths, level_columns(names) or names)
        return cls(
            edges_of_paths(paths, sep),
            name=name,
            form=form,
            exhaustive=exhaustive,
            exclusive=exclusive,
            sep=sep,
        )

    @classmethod
    def from_table(
        cls,
        table: object,
        *,
        levels: Sequence[Hashable] | None = None,
        child: Hashable = None,
        parent: Hashable = None,
        name: str | None = None,
        form: str = "log",
        exhaustive: bool = False,
        exclusive: bool = False,
        sep: str | None = None,
    ) -> Self:
        """Build a hierarchy from a column for each level, or from a child and a parent column.

        Parameters
        ----------
        table : DataFrame or array-like of shape (n_rows, n_columns)
            Other columns are ignored.
        levels : list, default=None
            The columns that hold a path, from the top down. A short path ends in blanks.
            Columns with names such as ``"Tier 1"`` and ``"level_2"`` are found without it.
        child, parent : str or int, default=None
            The column of each label, and that of its parent, which is blank for a root.
        name, form, exhaustive, exclusive, sep
            As in the constructor.

        Returns
        -------
        hierarchy : Hierarchy

        Examples
        --------
        >>> rows = [["sport", "golf"], ["arts", None]]
        >>> Hierarchy.from_table(rows, levels=[0, 1]).names
        ['golf implies sport']
        """
        names = column_names(table) or []
        names_no_pair = child is None and parent is None
        if levels is None and names_no_pair:
            levels = level_columns(names) or None
            if levels is None:
                by_spelling = {str(x).strip().lower(): x for x in names}
                child, parent = map(by_spelling.get, ("child", "parent"))
        if levels is not None and names_no_pair:
            sep = ">" if sep is None else sep
            edges = edges_of_paths(in_one_case(table_columns(table, levels)), sep)
        elif levels is None and child is not None and parent is not None:
            edges = with_one_spelling(table_pairs(table, [child, parent]))
        else:
            raise ValueError(
                "from_table needs either levels, or both child and parent. The table has the "
                f"columns {names or 'that are known by position'}."
            )
        return cls(
            edges,
            name=name,
            form=form,
            exhaustive=exhaustive,
            exclusive=exclusive,
            sep=sep,
        )

    @classmethod
    def from_dict(
        cls,
        mapping: Mapping[Any, object],
        *,
        name: str | None = None,
        form: str = "log",
        exhaustive: bool = False,
        exclusive: bool = False,
        sep: str | None = None,
    ) -> Self:
        """Build a hierarchy from a nested dict, or from a dict of parents.

        Parameters
        ----------
        mapping : dict
            If any value is a dict, a list or a set, each key maps to its children, or to
            None if it has none. Otherwise each key maps to its parent, or to None. A name
            under two parents is refused, since it could be one label or two.
        name, form, exhaustive, exclusive, sep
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
        return cls(
            edges_of_dict(mapping),
            name=name,
            form=form,
            exhaustive=exhaustive,
            exclusive=exclusive,
            sep=sep,
        )

    @classmethod
    def from_graph(
        cls,
        graph: object,
        *,
        direction: str,
        relations: Collection[Hashable] | None = None,
        name: str | None = None,
        form: str = "log",
        exhaustive: bool = False,
        exclusive: bool = False,
        sep: str | None = None,
    ) -> Self:
        """Build a hierarchy from a directed graph, such as a ``networkx.DiGraph``.

        Parameters
        ----------
        graph : object with ``nodes`` and ``edges``
        direction : {"parent_to_child", "child_to_parent"}
            Which way its edges point. Both are in use, so there is no default.
        relations : list of str, default=None
            The types of edge to keep, by an edge's key or its ``relation`` or ``type``. It is
            needed if there are several, other than ``"is_a"`` and ``"part_of"``.
        name, form, exhaustive, exclusive, sep
            As in the constructor.

        Returns
        -------
        hierarchy : Hierarchy
        """
        return cls(
            edges_of_graph(graph, direction, relations),
            name=name,
            form=form,
            exhaustive=exhaustive,
            exclusive=exclusive,
            sep=sep,
        )

    def _nodes(self) -> list[Hashable]:
        named = itertools.chain(*with_one_spelling(self.edges))
        return list(dict.fromkeys(node for node in named if not is_empty(node)))

    def _pairs(self) -> list[tuple[Hashable, Hashable]]:
        pairs = with_one_spelling(self.edges)
        return list(dict.fromkeys(pair for pair in pairs if not is_empty(pair[1])))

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
        is_sparse = sparse.issparse(Y)
        values = sparse.csr_array(Y) if is_sparse else np.asarray(Y)
        if values.ndim != 2:
            raise ValueError(
                f"Y must have a column for each label, got {values.shape}."
            )
        width = values.shape[1]
        if label_names is None:
            label_names = column_names(Y) or range(width)
        labels = LabelIndex({None: label_names}, exclusive=False)
        if len(labels) != width:
            raise ValueError(f"Got {len(labels)} names for {width} columns.")
        pairs = [labels.locate(list(edge)) for edge in self._pairs()]
        children, parents = np.array(pairs, int).reshape(-1, 2).T
        step_up = sparse.csr_array(
            (np.ones(len(children), bool), (children, parents)), shape=(width, width)
        )
        closed = sparse.csr_array(values == 1)
        newest = closed
        while (newest := (newest @ step_up) > closed).nnz:
            closed = closed + newest
        if is_sparse:
            if Y.dtype != bool:
                closed = values - values * closed + closed
            return type(Y)(closed)
        is_set = closed.toarray()
        if hasattr(Y, "mask") and hasattr(Y, "columns"):
            return Y.mask(is_set, 1).astype(Y.dtypes)
        return np.where(is_set, np.ones((), values.dtype), values)
