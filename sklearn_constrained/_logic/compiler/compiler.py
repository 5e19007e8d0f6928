"""Compile general logic with PySDD, under limits on size and time.

On a right-linear vtree each node decides one variable, so it maps to a single gate.
"""

import threading
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from pysdd.sdd import SddManager, SddNode, Vtree

from sklearn_constrained._logic.inequalities import (
    Inequality,
    Statement,
    implications_in,
)
from sklearn_constrained._logic.kernels.circuit import FALSE, TRUE
from sklearn_constrained._logic.operands import Atom, Gate, Node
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
) -> int:
    """Add statements to a circuit, and return their gate.

    If only the first few fit the limits, raise TooLarge with their number.

    The variables from `n_labels` on are conditions, which the evidence always fixes.
    """
    order = _depth_first(statements)
    if len(order) > MAX_VARIABLES or sum(v < n_labels for v in order) > MAX_LABELS:
        raise TooLarge

    def run() -> int | TooLarge:
        try:
            root = _Compiler(order, deadline).conjoin(statements)
            return _to_gates(builder, root, order, n_labels)
        except TooLarge as error:
            # The traceback of this error would keep all of PySDD's memory in use.
            return TooLarge(error.n_fitted)

    # No caller's stack is known to be deep enough, so a new thread does the work.
    with _STACK_SIZE_LOCK:
        usual = threading.stack_size(_SPARE_STACK + _STACK_PER_VARIABLE * len(order))
        try:
            job = in_thread(run)
        finally:
            threading.stack_size(usual)
    result = job.result()
    if isinstance(result, TooLarge):
        raise result
    return result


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
        variable = pending.pop()
        if variable not in order:
            order[variable] = None
            pending += premises[variable][::-1]
    return list(order)


class _Compiler:
    """Builds the decision diagram of statements, over variables in a given order."""

    def __init__(self, order: Sequence[Atom], deadline: Deadline) -> None:
        self._level = {variable: i for i, variable in enumerate(order, start=1)}
        manager = SddManager.from_vtree(Vtree(len(order), vtree_type="right"))
        self._manager = manager
        self._true = manager.true()
        self._false = manager.false()
        self._deadline = deadline
        self._gates: dict[Gate, SddNode] = {}

    def conjoin(self, statements: Sequence[Statement]) -> SddNode:
        manager = self._manager
        root = self._true
        # The nodes of the manager that were not under the root when it was last counted.
        n_outside = 0
        for n_fitted, statement in enumerate(statements):
            try:
                for inequality in statement.inequalities:
                    root = self._join(root, self._inequality(inequality))
            except TooLarge:
                raise TooLarge(n_fitted) from None
            # Counting the root is slow, so it waits until the root may be too large.
            n_nodes = manager.count()
            if n_nodes - n_outside <= MAX_GATES:
                continue
            if n_nodes > _COLLECT_AT:
                self._gates.clear()
                manager.garbage_collect()
            size = root.count()
            if size > MAX_GATES:
                raise TooLarge(n_fitted)
            n_outside = manager.count() - size
        return root

    def _join(self, one: SddNode, other: SddNode, *, is_or: bool = False) -> SddNode:
        """Return the conjunction or the disjunction of two diagrams.

        The limits are checked first, since PySDD cannot be stopped within an operation.
        """
        n_nodes = self._manager.count()
        if n_nodes > _MOST_NODES or self._deadline.remaining < 0:
            raise TooLarge
        # The result has at most the product of both sizes. That is seldom reached.
        if n_nodes**2 > _MOST_PAIRS:
            size = other.count()
            if n_nodes * size > _MOST_PAIRS and one.count() * size > _MOST_PAIRS:
                raise TooLarge
        return one | other if is_or else one & other

    def _diagram(self, node: Node) -> SddNode:
        if not isinstance(node, Gate):
            return self._manager.literal(self._level[node])
        if node.kind == "not":
            return ~self._diagram(node.inputs[0])
        if node not in self._gates:
            is_or = node.kind == "any"
            result = self._false if is_or else self._true
            for inner in sorted(node.inputs, key=self._last_first):
                result = self._join(result, self._diagram(inner), is_or=is_or)
            self._gates[node] = result
        return self._gates[node]

    def _last_first(self, node: Node) -> int:
        """Sort from the last variable up, so that each operation only puts a node on top."""
        while isinstance(node, Gate) and node.kind == "not":
            node = node.inputs[0]
        return 0 if isinstance(node, Gate) else -self._level[node]

    def _inequality(self, inequality: Inequality) -> SddNode:
        """Count the left operands that hold and the right ones that do not."""
        terms, most = inequality.as_limit()
        # It is the same to allow `most` terms, or to need all but `most` to fail.
        n_failures = len(terms) - most
        by_failures = n_failures <= most
        target = n_failures if by_failures else most + 1
        # `reached[c]` holds where at least c of the terms so far were counted.
        reached = [self._true] + [self._false] * max(target, 0)
        for node, is_left in sorted(terms, key=lambda x: self._last_first(x[0])):
            diagram = self._diagram(node)
            counts = diagram if is_left != by_failures else ~diagram
            for c in range(target, 0, -1):
                more = self._join(reached[c - 1], counts)
                reached[c] = self._join(reached[c], more, is_or=True)
        return reached[-1] if by_failures else ~reached[-1]


def _to_gates(
    builder: CircuitBuilder, root: SddNode, order: list[int], n_labels: int
) -> int:
    """Add a diagram to a circuit. A label that a path skips may take either value."""
    limit = len(builder) + 4 * MAX_GATES
    # By the id of each node: its level, and the ids of its two branches.
    decisions: dict[int, tuple[int, int, int]] = {}
    true = root.manager.true()
    false = root.manager.false()
    constants = true.id, false.id
    pending = [root]
    while pending:
        node = pending.pop()
        if node.id in decisions or node.id in constants:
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
    n_labels_above = list(accumulate((x < n_labels for x in order), initial=0))
    # For each node, its gate from its own level, from the label before, and so on.
    gates = {true.id: (len(order), [TRUE])}

    def from_level(level: int, node_id: int) -> int:
        if node_id == false.id:
            return FALSE
        node_level, from_above = gates[node_id]
        n_above = n_labels_above[node_level]
        n_skipped = n_above - n_labels_above[level]
        while len(from_above) <= n_skipped:
            either = builder.decide(labels[n_above - len(from_above)], TRUE, TRUE)
            from_above.append(builder.gate(either, from_above[-1]))
        if len(builder) > limit:
            raise TooLarge
        return from_above[n_skipped]

    for node_id in sorted(decisions, key=lambda x: -decisions[x][0]):
        level, *branch_ids = decisions[node_id]
        below = (from_level(level + 1, branch) for branch in branch_ids)
        gates[node_id] = level, [builder.decide(order[level], *below)]
    return from_level(0, root.id)
