"""Read the edges of a taxonomy from paths, tables, dicts and graphs as people have them."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_constrained._utils.frames import cells, column_names, is_frame
from sklearn_constrained._utils.missing import is_missing
from sklearn_constrained._utils.names import plain, tidy, unknown

Edge = tuple[Hashable, Hashable]
USUAL_SEPARATORS = (">", "/", "::", "|")
_OTHER_SEPARATORS = (*USUAL_SEPARATORS, "\\", "»", "→", ";", "\t", ",", " - ", ":", ".")
_COMMENT = re.compile(r"#(\s|#|$)")
# As in "412 - Food > Fruit", or "gid://shop/aa-1 : Apparel".
_ID_IN_FRONT = re.compile(r"(\S*\d\S*|\S+://\S+)(?: +[-:] +|\t)")
_NAMES_A_PARENT = re.compile(r"parent|broader|super|hypernym", re.I)
_NAMES_A_CHILD = re.compile(r"child|narrower|^sub|hyponym", re.I)
_NAMES_A_LEVEL = re.compile(r"(?:.*(?:tier|level|cat|category)|l)[\W_]*(\d+)", re.I)
# The kinds of edge in an ontology along which a label implies another.
_IMPLYING = frozenset(["is_a", "part_of"])
_CONTAINERS = Mapping | list | tuple | set | frozenset
_RECORDS = (
    "holds records, whose field names would become labels. List the (child, parent) pairs "
    "and give them to Hierarchy."
)


def is_empty(cell: object) -> bool:
    return is_missing(cell) or (isinstance(cell, str) and not cell.strip())


def as_label(cell: object) -> Any:
    """Give a label one form: tidy text, and whole numbers for codes read as floats."""
    if type(cell) is int:
        return cell
    cell = plain(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else tidy(cell)


def split_path(path: object, sep: str) -> tuple[Any, ...]:
    """Return the steps of a path, without the empty cells that pad a short one."""
    if isinstance(path, str):
        path = path.strip().removeprefix(sep).split(sep)
    steps = list(map(as_label, path if isinstance(path, Iterable) else [path]))
    while steps and is_empty(steps[-1]):
        steps.pop()
    return tuple(steps)


def with_one_spelling(edges: Iterable[Edge]) -> list[Edge]:
    """Spell as text each code that occurs both as text and as a number.

    One code with a letter makes a file's column text, while the other column has numbers.
    """
    edges = [(as_label(child), as_label(parent)) for child, parent in edges]
    texts = (x for edge in edges for x in edge if isinstance(x, str) and x.isdecimal())
    as_text: dict[Hashable, str] = {int(text): text for text in texts}
    if not as_text:
        return edges
    return [
        (as_text.get(a, a), None if is_empty(b) else as_text.get(b, b))
        for a, b in edges
    ]


def edges_of_paths(paths: Iterable[object], sep: str) -> list[Edge]:
    if isinstance(paths, str):
        raise ValueError(f"from_paths takes a list of paths, got {paths!r}.")
    nodes: dict[tuple[Hashable, ...], None] = {}
    for position, path in _without_notes(paths, sep).items():
        if isinstance(path, Mapping):
            raise ValueError(f"paths[{position}] is a dict. The list {_RECORDS}")
        steps = split_path(path, sep)
        if any(map(is_empty, steps)):
            raise ValueError(f"paths[{position}] is {path!r}, which has an empty step.")
        nodes.update((steps[: depth + 1], None) for depth in range(len(steps)))
    uses = Counter(steps[-1] for steps in nodes)
    names = {
        steps: steps[-1] if uses[steps[-1]] == 1 else sep.join(map(str, steps))
        for steps in nodes
    }
    return [(names[steps], names.get(steps[:-1])) for steps in nodes]


def _without_notes(paths: Iterable[object], sep: str) -> Mapping[int, object]:
    """Number the paths, and drop the comments and the identifiers of a file's lines."""
    numbered = dict(enumerate(paths))
    lines = {}
    for position, path in numbered.items():
        if not isinstance(path, str):
            return numbered
        line = path.lstrip("\ufeff").strip()
        if line and not _COMMENT.match(line):
            lines[position] = line
    matches = map(_ID_IN_FRONT.match, lines.values())
    ids = {match[1] for match in matches if match}
    # They are identifiers only if each line has one of its own.
    if len(ids) == len(lines) > 1:
        lines = {i: _ID_IN_FRONT.sub("", line, count=1) for i, line in lines.items()}
    distinct = set(lines.values())
    if not any(sep in line for line in distinct):
        for other in _OTHER_SEPARATORS:
            tops = {split_path(line, other)[:1] for line in distinct}
            if len(tops) < len(distinct):
                raise ValueError(
                    f"No path has the separator {sep!r}, but they seem to have {other!r}. "
                    f"Pass sep={other!r}."
                )
    return lines


def table_columns(table: Any, names: Iterable[Hashable]) -> list[list[Hashable]]:
    """Return the rows of a table, with only the named columns."""
    known = column_names(table) or list(range(np.shape(table)[1]))
    positions = []
    for name in names:
        if name not in known:
            raise unknown("column of the table", name, known)
        positions.append(known.index(name))
    values = cells(table) if is_frame(table) else np.array(table, object)
    return values[:, positions].tolist()


def table_pairs(table: object, names: Iterable[Hashable]) -> list[Edge]:
    """Return the rows of two columns of a table, without the blank ones."""
    rows = in_one_case(table_columns(table, names))
    return [(a, b) for a, b in rows if not (is_empty(a) and is_empty(b))]


def in_one_case(rows: list[list[Hashable]]) -> list[list[Hashable]]:
    """Return the rows of a table, or raise if two of its labels differ only in their case."""
    spellings: dict[str, str] = {}
    for label in (tidy(x) for row in rows for x in row if isinstance(x, str)):
        other = spellings.setdefault(label.casefold(), label)
        if other != label:
            raise ValueError(
                f"The table has both {other!r} and {label!r}. Spell each label in one way. If "
                "they are two labels, give the (child, parent) pairs to Hierarchy."
            )
    return rows


def level_columns(names: Sequence[Hashable]) -> list[Hashable]:
    """Pick the columns whose names number them as levels, from the top down."""
    matches = ((_NAMES_A_LEVEL.fullmatch(str(name)), name) for name in names)
    numbers = {name: int(match[1]) for match, name in matches if match}
    return sorted(numbers, key=numbers.__getitem__) if len(numbers) > 1 else []


def edges_of_table(table: object) -> list[Edge]:
    """Read a column of children and one of parents, in whichever order they come."""
    names = column_names(table) or []
    advice = (
        "Use Hierarchy.from_table, and name the child and the parent, or the levels."
    )
    if len(names) != 2:
        raise ValueError(f"The table has {len(names)} columns, not two. {advice}")
    levels = level_columns(names)
    if levels:
        return edges_of_paths(table_columns(table, levels), ">")
    first, second = names
    parent_first = _suggests_parent(str(first)) - _suggests_parent(str(second))
    rows = table_pairs(table, (second, first) if parent_first > 0 else names)
    if parent_first == 0:
        pairs = {(a, b) for a, b in rows if not is_empty(b)}
        n_firsts = len({a for a, _ in pairs})
        n_seconds = len({b for _, b in pairs})
        if n_firsts < len(pairs) == n_seconds:
            raise ValueError(
                f"The column {first!r} repeats and {second!r} does not, as if the parents "
                f"came first. {advice}"
            )
    return with_one_spelling(rows)


def _suggests_parent(name: str) -> int:
    """Return 1 if a column's name suggests parents, -1 if children, and else 0."""
    return bool(_NAMES_A_PARENT.search(name)) - bool(_NAMES_A_CHILD.search(name))


def edges_of_dict(mapping: object) -> list[Edge]:
    if not isinstance(mapping, Mapping):
        raise ValueError(f"from_dict takes one dict. A list of dicts {_RECORDS}")
    if not any(isinstance(value, _CONTAINERS) for value in mapping.values()):
        return list(mapping.items())
    edges: list[Edge] = []
    pending: list[tuple[Hashable, object]] = [(None, mapping)]
    seen = set()
    single_values = Counter[Hashable]()
    for parent, below in pending:
        visit = parent, id(below)
        if visit in seen:
            continue
        seen.add(visit)
        if isinstance(below, Mapping):
            edges += [(child, parent) for child in below]
            pending += below.items()
            single_values.update(
                k for k, v in below.items() if v and isinstance(v, str)
            )
        elif isinstance(below, _CONTAINERS):
            if isinstance(below, set | frozenset):
                below = sorted(below, key=repr)
            pending += [(parent, item) for item in below]
        elif not is_empty(below):
            edges.append((below, parent))
    for key, count in single_values.items():
        if count > 1:
            raise ValueError(f"The key {key!r} recurs, so the dict {_RECORDS}")
    parents: dict[Hashable, Hashable] = {}
    for child, parent in edges:
        if parent is not None and parents.setdefault(child, parent) != parent:
            raise ValueError(
                f"{child!r} lies under both {parents[child]!r} and {parent!r}. If these are "
                "two labels, use Hierarchy.from_paths. If it is one label with two parents, "
                "give the (child, parent) pairs to Hierarchy."
            )
    return edges


def edges_of_graph(
    graph: Any, direction: str, relations: Collection[Hashable] | None
) -> list[Edge]:
    if direction not in ("parent_to_child", "child_to_parent"):
        raise ValueError(
            f"direction must be 'parent_to_child' or 'child_to_parent', got {direction!r}."
        )
    if not getattr(graph, "is_directed", lambda: True)():
        raise ValueError("The graph must be directed.")
    kinds = {tuple(edge): _relation_of(graph.edges, edge) for edge in graph.edges}
    found = set(kinds.values())
    if relations is None and len(found) > 1 and not found <= _IMPLYING:
        raise ValueError(
            f"The graph has the relations {sorted(found, key=str)}. Pass those along which a "
            "child implies its parent, such as relations=['is_a', 'part_of']."
        )
    wanted = found if relations is None else relations
    step = 1 if direction == "child_to_parent" else -1
    edges = [edge[:2][::step] for edge, kind in kinds.items() if kind in wanted]
    children = {child for child, _ in edges}
    return [(node, None) for node in graph.nodes if node not in children] + edges


def _relation_of(edges: object, edge: Sequence[Hashable]) -> Hashable:
    """Return the type of an edge, which an ontology gives as its key or in an attribute."""
    if len(edge) > 2 and isinstance(edge[2], str):
        return edge[2]
    attributes = edges[edge] if isinstance(edges, Mapping) else {}
    return next((attributes[k] for k in ("relation", "type") if k in attributes), None)
