"""Compile general logic with PySDD, under limits on size and time.

On a right-linear vtree each node decides one variable, so it maps to a single gate.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from pysdd.sdd import SddManager, Vtree

from sklearn_constrained._logic.compiler.propositions import implications_in
from sklearn_constrained._logic.inequalities import Inequality, Statement
from sklearn_constrained._logic.kernels.circuit import FALSE, TRUE
from sklearn_constrained._logic.operands import Gate
from sklearn_constrained._logic.structures.circuit import CircuitBuilder, TooLarge
from sklearn_constrained._utils.deadline import Deadline
from sklearn_constrained._utils.kernel import in_thread

# For one group of connected rules: the gates, the labels, and those with the conditions.
MAX_GATES = 50_000
MAX_LABELS = 2_000
MAX_VARIABLES = 4_500
# PySDD recurses on the variables, and takes 48 KB of the C stack for each.
_STACK_PER_VARIABLE = 52 * 2**10
_SPARE_STACK = 16 * 2**20
_STACK_SIZE_LOCK = threading.Lock()
MAX_COMPILE_SECONDS = 10.0
# PySDD keeps its intermediate results, at about 200 bytes each, until told to drop them.
_COLLECT_AT = 200_000
_MOST_NODES = 1_000_000
_MOST_PAIRS = 20_000_000


def compile_logic(
    builder: CircuitBuilder,
    statements: Sequence[Statement],
    n_labels: int,
    deadline: Deadline,
) -> tuple[int, int]:
    """Return the root gate, which counts only if all statements fit, and how many do.

    The variables from `n_labels` on are conditions, which the evidence always fixes.
    """
    order = _depth_first(statements)
    if len(order) > MAX_VARIABLES or sum(v < n_labels for v in order) > MAX_LABELS:
        return FALSE, 0
    # No caller's stack is known to be deep enough, so a new thread does the work.
    with _STACK_SIZE_LOCK:
        usual = threading.stack_size(_SPARE_STACK + _STACK_PER_VARIABLE * len(order))
        try:
            job = in_thread(
                lambda: _compile(builder, statements, order, n_labels, deadline)
            )
        finally:
            threading.stack_size(usual)
    return job.result()


def _compile(
    builder: CircuitBuilder,
    statements: Sequence[Statement],
    order: list[int],
    n_labels: int,
    deadline: Deadline,
) -> tuple[int, int]:
    compiler = _Compiler(order, deadline)
    root = compiler.manager.true()
    n_measured = 0
    n_nodes = 0
    for position, statement in enumerate(statements, start=1):
        try:
            for inequality in statement.inequalities:
                root = compiler.join(root, compiler.inequality(inequality))
        except TooLarge:
            return FALSE, n_measured
        # The root has at most the nodes that it had when measured, and all made since.
        may_be_large = n_nodes + compiler.n_new_nodes > MAX_GATES
        if may_be_large and (n_nodes := compiler.measure(root)) > MAX_GATES:
            return FALSE, n_measured
        n_measured = position
    try:
        return _to_gates(builder, root, order, n_labels), len(statements)
    except TooLarge:
        return FALSE, 0


def _depth_first(statements: Sequence[Statement]) -> list[int]:
    """Order the variables as they come, with what implies each right after it."""
    named = dict.fromkeys(
        leaf for statement in statements for leaf in statement.leaves()
    )
    premises = defaultdict(list)
    has_parent = set()
    for premise, conclusion in filter(None, implications_in(statements)):
        premises[conclusion].append(premise)
        has_parent.add(premise)
    order: dict[int, None] = {}
    pending = sorted(named, key=has_parent.__contains__)[::-1]
    while pending:
        if (variable := pending.pop()) not in order:
            order[variable] = None
            pending += premises[variable][::-1]
    return list(order)


class _Compiler:
    def __init__(self, order: list[int], deadline: Deadline) -> None:
        self.level = {variable: i for i, variable in enumerate(order, start=1)}
        self.manager = SddManager.from_vtree(Vtree(len(order), vtree_type="right"))
        self.deadline = deadline
        self._count_when_measured = 0
        self._gates: dict[Gate, Any] = {}

    @property
    def n_new_nodes(self) -> int:
        return self.manager.count() - self._count_when_measured

    def measure(self, root: Any) -> int:
        if self.manager.count() > _COLLECT_AT:
            self._gates.clear()
            self.manager.garbage_collect()
        self._count_when_measured = self.manager.count()
        return root.count()

    def join(self, one: Any, other: Any, *, is_or: bool = False) -> Any:
        """Check the limits first, since PySDD cannot be stopped within an operation."""
        # The result has at most the product of both sizes. That is seldom reached.
        n_nodes = self.manager.count()
        if n_nodes > _MOST_NODES or self.deadline.remaining < 0:
            raise TooLarge
        if (
            n_nodes**2 > _MOST_PAIRS
            and n_nodes * (size := other.count()) > _MOST_PAIRS
            and one.count() * size > _MOST_PAIRS
        ):
            raise TooLarge
        return one | other if is_or else one & other

    def node(self, node: Any) -> Any:
        if not isinstance(node, Gate):
            return self.manager.literal(self.level[node])
        if node.kind == "not":
            return ~self.node(node.inputs[0])
        if node not in self._gates:
            result = self.manager.false() if node.kind == "any" else self.manager.true()
            for inner in sorted(node.inputs, key=self._depth):
                result = self.join(result, self.node(inner), is_or=node.kind == "any")
            self._gates[node] = result
        return self._gates[node]

    def _depth(self, node: Any) -> int:
        # From the last variable up, each operation only puts a node on top.
        while isinstance(node, Gate) and node.kind == "not":
            node = node.inputs[0]
        return 0 if isinstance(node, Gate) else -self.level[node]

    def inequality(self, inequality: Inequality) -> Any:
        """Count the left operands that hold and the right ones that do not."""
        left, right, bound = inequality
        terms = [(node, True) for node in left] + [(node, False) for node in right]
        most = bound + len(right)
        # It is the same to allow `most` terms, or to need all but `most` to fail.
        by_failures = len(terms) - most <= most
        target = len(terms) - most if by_failures else most + 1
        # `reached[c]` holds where at least c of the terms so far were counted.
        reached = [self.manager.true()] + [self.manager.false()] * max(target, 0)
        for node, is_left in sorted(terms, key=lambda term: self._depth(term[0])):
            counts = self.node(node) if is_left != by_failures else ~self.node(node)
            for c in range(target, 0, -1):
                more = self.join(reached[c - 1], counts)
                reached[c] = self.join(reached[c], more, is_or=True)
        return reached[-1] if by_failures else ~reached[-1]


def _to_gates(
    builder: CircuitBuilder, root: Any, order: list[int], n_labels: int
) -> int:
    """Translate, letting each label that a path skips take either value."""
    end = len(order)
    limit = len(builder) + 4 * MAX_GATES
    # Each node's level, and its two branches.
    decisions: dict[int, tuple[int, Any, Any]] = {}
    true = root.manager.true()
    false = root.manager.false()
    pending = [root]
    while pending:
        node = pending.pop()
        if node.id in decisions or node.id in (true.id, false.id):
            continue
        if node.is_literal():
            literal = node.literal
            branches = (false, true)
        else:
            (prime, if_prime), (_, if_not) = node.elements()
            literal = prime.literal
            branches = (if_not, if_prime)
        if_off, if_on = branches if literal > 0 else branches[::-1]
        decisions[node.id] = abs(literal) - 1, if_off.id, if_on.id
        pending += branches

    # A condition has one value, so skipping it counts nothing twice. Only labels take a gate.
    labels = [variable for variable in order if variable < n_labels]
    n_labels_above = np.cumsum(
        [0, *(variable < n_labels for variable in order)]
    ).tolist()
    # For each node, its gate from its own level, from the label before, and so on.
    gates = {true.id: (end, [TRUE])}

    def from_level(level: int, node_id: int) -> int:
        if node_id == false.id:
            return FALSE
        node_level, chain = gates[node_id]
        n_above = n_labels_above[node_level]
        while len(chain) <= (n_skipped := n_above - n_labels_above[level]):
            either = builder.decide(labels[n_above - len(chain)], TRUE, TRUE)
            chain.append(builder.gate(either, chain[-1]))
        if len(builder) > limit:
            raise TooLarge
        return chain[n_skipped]

    for node_id, (level, *branch_ids) in sorted(
        decisions.items(), key=lambda x: -x[1][0]
    ):
        below = (from_level(level + 1, branch) for branch in branch_ids)
        gates[node_id] = level, [builder.decide(order[level], *below)]
    return from_level(0, root.id)
