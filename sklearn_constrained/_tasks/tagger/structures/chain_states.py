"""The states of a tag chain: which may be neighbours, and where spans begin."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._tasks.tagger.rules.span_formulas import (
    Adjacency,
    SpanCount,
    SpanStarts,
)
from sklearn_constrained._tasks.tagger.structures.chain_kernels import Transitions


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
        self.joint_rows = np.arange(len(joint))
        # For each role, whether a state is the case that begins a span.
        self.begins = np.zeros((len(joint), 0), bool)
        for role in roles.values():
            tags = _tags_in(joint[self.joint_rows], role.columns)
            twins = np.flatnonzero(role.unless_joined[tags, 0])
            begins = np.append(role.always[tags, 0], np.ones(len(twins), bool))
            self.joint_rows = np.append(self.joint_rows, self.joint_rows[twins])
            self.begins = np.column_stack(
                [np.vstack([self.begins, self.begins[twins]]), begins]
            )
        self.tags = joint[self.joint_rows]
        numbers = {key: i for i, key in enumerate(roles)}
        self._counts = [
            (numbers[_key(x.role)], x.needs and numbers[_key(x.needs)]) for x in counts
        ]
        self._exemptions = [x for x in adjacencies if x.unless is not None]
        self.transitions = self._transitions(adjacencies, list(roles.values()))

    def _transitions(
        self, adjacencies: Sequence[Adjacency], roles: list[SpanStarts]
    ) -> tuple[np.ndarray, ...]:
        """Bit k of a gap's kind means that the k-th rule with exemptions applies there."""
        demands: list[Adjacency | SpanStarts] = [*adjacencies, *roles]
        spans = {x.columns.start: x.columns for x in demands}
        traits = [_tags_in(self.tags, columns) for columns in spans.values()]
        _, examples, alike = np.unique(
            np.column_stack([*traits, self.begins, np.zeros(len(self.tags))]),
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        alike = np.append(alike, len(examples))

        def with_edge(columns: slice) -> np.ndarray:
            return np.append(_tags_in(self.tags[examples], columns), -1)

        def forbidden(rule: Adjacency) -> np.ndarray:
            return rule.forbidden_pairs()[np.ix_(*[with_edge(rule.columns)] * 2)]

        tables = np.ones((1, len(examples) + 1, len(examples) + 1), bool)
        for rule in adjacencies:
            if rule.unless is None:
                tables &= ~forbidden(rule)
        for i, role in enumerate(roles):
            is_twin, joins = (
                np.append(x, False)[with_edge(role.columns)]
                for x in (role.unless_joined, role.joins)
            )
            begins = np.append(self.begins[examples, i], False)
            tables &= ~(is_twin[:, None] & (begins[:, None] == joins))
        for rule in self._exemptions:
            tables = np.concatenate([tables, tables & ~forbidden(rule)])

        group_of = []
        first_group = [0]
        members = list[np.ndarray]()
        for table in tables:
            groups, inverse = np.unique(table, axis=0, return_inverse=True)
            group_of.append(len(members) + inverse.ravel()[alike])
            members += [np.flatnonzero(group[alike]) for group in groups]
            first_group.append(len(members))
        starts = np.cumsum([0, *map(len, members)])
        arrays = (
            np.array(group_of),
            np.array(first_group),
            starts,
            np.concatenate(members),
        )
        return tuple(Transitions(*(array.astype(np.uint32) for array in arrays)))

    def kinds(self, evidence: Evidence, width: int) -> np.ndarray:
        kinds = np.zeros((len(evidence.lengths), width + 1), np.int64)  # type: ignore[arg-type]
        for bit, rule in enumerate(self._exemptions):
            gaps = slice(1, None) if rule.looks_ahead else slice(-1)
            kinds[:, gaps] += ~evidence.facts[rule.unless] * 2**bit
        return kinds

    def broken(self, states: np.ndarray) -> np.ndarray:
        """Mark, in (row, count), the counts that sequences of states break."""
        n_spans = (self.begins[states] & (states >= 0)[..., None]).sum(1)
        broken = np.zeros((len(states), len(self._counts)), bool)
        for i, (role, needs) in enumerate(self._counts):
            count = n_spans[:, role]
            broken[:, i] = (
                count > 1 if needs is None else (count > 0) & (n_spans[:, needs] == 0)
            )
        return broken

    def tracking(self, positions: list[int]) -> tuple[np.ndarray, int, np.ndarray]:
        """Return the arguments with which `best_sequences` keeps some of the counts."""
        counts: list[Any] = [self._counts[position] for position in positions]
        roles = sorted({role for count in counts for role in count if role is not None})
        bit = {role: 1 << i for i, role in enumerate(roles)}
        masks = np.arange(2 ** len(roles))
        may_end = np.ones(2 ** len(roles), bool)
        once = 0
        for role, needs in counts:
            if needs is None:
                once |= bit[role]
            else:
                may_end &= (masks & bit[role] == 0) | (masks & bit[needs] > 0)
        return (
            self.begins[:, roles] @ np.array([*bit.values()], np.int64),
            once,
            may_end,
        )


def _key(role: SpanStarts) -> tuple[int, bytes, bytes]:
    return role.columns.start, role.always.tobytes(), role.unless_joined.tobytes()


def _tags_in(joint: np.ndarray, columns: slice) -> np.ndarray:
    """Return each joint tag's position among the tags of one task."""
    task = np.flatnonzero((joint[0] >= columns.start) & (joint[0] < columns.stop))[0]
    return joint[:, task] - columns.start
