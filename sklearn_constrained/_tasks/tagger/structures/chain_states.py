"""The states of a tag chain: which may be neighbours, and where spans begin."""

from collections.abc import Sequence

import numpy as np

from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    SpanCount,
    SpanStarts,
)


class ChainStates:
    """`tags[state]` holds a column for each task, and is row `joint_rows[state]` of `joint`.

    Where only the previous tag tells whether a span begins, as under IOB1, the tag has a
    state for each case.
    """

    def __init__(
        self,
        joint: np.ndarray,
        adjacencies: Sequence[Adjacency],
        counts: Sequence[SpanCount],
    ) -> None:
        roles = {_key(x): x for count in counts for x in (count.role, count.needs) if x}
        rows = np.arange(len(joint))
        begins = np.zeros((len(joint), 0), bool)
        for role in roles.values():
            tags = _tags_in(joint[rows], role.columns)
            twins = np.flatnonzero(role.unless_joined[tags, 0])
            rows = np.append(rows, rows[twins])
            own = np.append(role.always[tags, 0], np.ones(len(twins), bool))
            begins = np.column_stack([np.vstack([begins, begins[twins]]), own])
        self.joint_rows = rows
        self.tags = joint[rows]
        # (state, role): whether the state is the case that begins a span.
        self.begins = begins
        number = list(roles).index
        # For each count, the numbers of its role and of any role that this needs.
        self._counts = [
            (number(_key(x.role)), number(_key(x.needs)) if x.needs else None)
            for x in counts
        ]
        self._exemptions = [x for x in adjacencies if x.unless is not None]
        self.transitions = self._transitions(adjacencies, list(roles.values()))

    def _transitions(
        self, adjacencies: Sequence[Adjacency], roles: list[SpanStarts]
    ) -> tuple[np.ndarray, ...]:
        """Group the states by those that they may follow, as `chain_kernels` describes."""
        tags = self.tags
        # States that no rule here tells apart share one example, to keep the tables small.
        demands: list[Adjacency | SpanStarts] = [*adjacencies, *roles]
        spans = {x.columns.start: x.columns for x in demands}
        traits = [_tags_in(tags, columns) for columns in spans.values()]
        table = np.column_stack([*traits, self.begins, np.zeros(len(tags))])
        _, examples, alike = np.unique(
            table, axis=0, return_index=True, return_inverse=True
        )
        edge = len(examples)
        alike = np.append(alike, edge)

        def with_edge(columns: slice) -> np.ndarray:
            return np.append(_tags_in(tags[examples], columns), -1)

        def allowed(rule: Adjacency) -> np.ndarray:
            own = with_edge(rule.columns)
            return ~rule.forbidden_pairs()[np.ix_(own, own)]

        # (kind of gap, example after it, example before it)
        tables = np.ones((1, edge + 1, edge + 1), bool)
        for rule in adjacencies:
            if rule.unless is None:
                tables &= allowed(rule)
            else:
                tables = np.concatenate([tables, tables & allowed(rule)])
        for i, role in enumerate(roles):
            own = with_edge(role.columns)
            is_twin = np.append(role.unless_joined, False)[own, None]
            joins = np.append(role.joins, False)[own]
            begins = np.append(self.begins[examples, i], False)[:, None]
            tables &= ~(is_twin & (begins == joins))

        group_of = []
        first_group = [0]
        members: list[np.ndarray] = []
        for table in tables:
            groups, inverse = np.unique(table, axis=0, return_inverse=True)
            group_of.append(len(members) + inverse.ravel()[alike])
            members += [np.flatnonzero(group[alike]) for group in groups]
            first_group.append(len(members))
        starts = np.cumsum([0, *map(len, members)])
        arrays = group_of, first_group, starts, np.concatenate(members)
        return tuple(np.array(values, np.uint32) for values in arrays)

    def kinds(self, evidence: Evidence, n_rows: int, width: int) -> np.ndarray:
        """Return each gap's kind. Bit k means that the k-th rule with exemptions applies."""
        kinds = np.zeros((n_rows, width + 1), np.int64)
        for bit, rule in enumerate(self._exemptions):
            kinds[:, rule.gaps] += ~evidence.facts[rule.unless] * 2**bit
        return kinds

    def broken(self, states: np.ndarray) -> np.ndarray:
        """Mark, in (row, count), the counts that sequences of states break."""
        n_spans = (self.begins[states] & (states >= 0)[..., None]).sum(1)
        broken = np.zeros((len(states), len(self._counts)), bool)
        for i, (role, needs) in enumerate(self._counts):
            count = n_spans[:, role]
            if needs is None:
                broken[:, i] = count > 1
            else:
                broken[:, i] = (count > 0) & (n_spans[:, needs] == 0)
        return broken

    def tracking(self, positions: list[int]) -> tuple[object, ...]:
        """Return the last arguments of `best_sequences`, for it to obey some of the counts."""
        counts = [self._counts[position] for position in positions]
        roles = sorted({role for count in counts for role in count if role is not None})
        bits = 1 << np.arange(len(roles))
        bit_of = dict(zip(roles, bits.tolist(), strict=True))
        masks = np.arange(2 ** len(roles))
        may_end = np.ones_like(masks, bool)
        once = 0
        for role, needs in counts:
            if needs is None:
                once |= bit_of[role]
            else:
                may_end &= (masks & bit_of[role] == 0) | (masks & bit_of[needs] > 0)
        return self.transitions, self.begins[:, roles] @ bits, once, may_end


def _key(role: SpanStarts) -> tuple[int, bytes, bytes]:
    """Identify a role, which several counts may share."""
    return role.columns.start, role.always.tobytes(), role.unless_joined.tobytes()


def _tags_in(joint: np.ndarray, columns: slice) -> np.ndarray:
    """Return each joint tag's position among the tags of one task."""
    first = columns.start
    task = joint[0].searchsorted(first)
    return joint[:, task] - first
