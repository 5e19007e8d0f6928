"""Sums and maxima over the models of a circuit.

A circuit is a list of gates (a, b, c, d), each worth `a * b + c * d` of earlier values,
and the last one is the root. Before the gates come the values FALSE and TRUE, and for
each variable its two literals. The two products of a gate share no model and cover the
same variables, so each model is counted once (Darwiche and Marquis, "A Knowledge
Compilation Map", JAIR 2002).

`known[row, variable]` is 1 or 0 where a variable is fixed, and -1 where it is open.
Several rows advance together, each in a lane, so that the inner loops vectorise. For that,
indices are unsigned: Numba tests a signed one for being negative.
"""

import numpy as np
from numba import uint64

from sklearn_constrained._utils.kernel import inlined, kernel
from sklearn_constrained._utils.log_space import log_one_plus, share

FALSE = 0
TRUE = 1
_MOST_LANES = 32
# The most values of all lanes together, which bounds the memory of a large circuit.
_MOST_VALUES = 2**21


@inlined
def literal(variable: int, is_on: bool) -> int:
    return 2 + 2 * variable + is_on


@inlined
def inputs_of(gates: np.ndarray, gate: int) -> tuple[int, int, int, int]:
    # Unpacking `gates[gate]` would make an array for each gate.
    return gates[gate, 0], gates[gate, 1], gates[gate, 2], gates[gate, 3]


@inlined
def empty_values(gates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Make a table with a row for each value of the circuit, and a column for each lane."""
    n_rows, n_variables = scores.shape
    n_values = literal(n_variables, False) + len(gates)
    lanes = min(_MOST_LANES, _MOST_VALUES // n_values, n_rows)
    return np.empty((n_values, max(lanes, 1)))


@kernel
def _set_literals(values: np.ndarray, scores: np.ndarray, known: np.ndarray) -> None:
    for lane in range(values.shape[1]):
        values[FALSE, lane] = -np.inf
        values[TRUE, lane] = 0.0
    for variable in range(scores.shape[1]):
        off = uint64(literal(variable, False))
        on = uint64(literal(variable, True))
        for lane in range(uint64(len(scores))):
            state = known[lane, uint64(variable)]
            values[off, lane] = -np.inf if state == 1 else 0.0
            values[on, lane] = -np.inf if state == 0 else scores[lane, uint64(variable)]


@kernel
def sum_models(
    gates: np.ndarray, scores: np.ndarray, known: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log partition and its marginals.

    If `direction` has rows, return the marginals' derivative along it in their place.
    """
    n_rows, n_variables = scores.shape
    values = empty_values(gates, scores)
    width = values.shape[1]
    shares = np.empty((len(gates), width))
    log_z = np.empty(n_rows)
    marginals = np.empty(scores.shape)
    for start in range(0, n_rows, width):
        lanes = min(width, n_rows - start)
        rows = slice(start, start + lanes)
        _set_literals(values, scores[rows], known[rows])
        _sum_upward(gates, values, shares, uint64(lanes))
        for lane in range(lanes):
            log_z[start + lane] = values[-1, lane]
        # A flow is the probability that a model passes through a gate.
        flows = values
        flows.fill(0.0)
        for lane in range(lanes):
            flows[-1, lane] = log_z[start + lane] > -np.inf
        _flow_downward(gates, shares, flows, uint64(lanes))
        if len(direction):
            flows = _flow_changes(gates, shares, flows, direction[rows])
        for lane in range(lanes):
            for variable in range(n_variables):
                on = uint64(literal(variable, True))
                marginals[start + lane, uint64(variable)] = flows[on, lane]
    return log_z, marginals


@kernel
def _sum_upward(
    gates: np.ndarray, values: np.ndarray, shares: np.ndarray, lanes: int
) -> None:
    """Fill in the log of each gate, and the share that its first product has in it."""
    first = len(values) - len(gates)
    for gate in range(uint64(len(gates))):
        a, b, c, d = inputs_of(gates, gate)
        node = uint64(first) + gate
        if c == FALSE:
            for i in range(lanes):
                values[node, i] = values[a, i] + values[b, i]
            continue
        for i in range(lanes):
            one = values[a, i] + values[b, i]
            other = values[c, i] + values[d, i]
            ratio = share(-abs(one - other))
            values[node, i] = (one if one > other else other) + log_one_plus(ratio)
            # The smaller share is kept, since 1 - share would round it away.
            shares[gate, i] = ratio / (1 + ratio) * (-1.0 if one > other else 1.0)


@inlined
def _both_shares(kept: float) -> tuple[float, float]:
    """Return the shares of a gate's products from the smaller, negated if the second's."""
    is_second = np.float64(kept).view(np.int64) < 0
    return (1 + kept, -kept) if is_second else (kept, 1 - kept)


@kernel
def _flow_downward(
    gates: np.ndarray, shares: np.ndarray, flows: np.ndarray, lanes: int
) -> None:
    first = len(flows) - len(gates)
    one = np.empty(lanes)
    other = np.empty(lanes)
    for gate in range(len(gates) - 1, -1, -1):
        a, b, c, d = inputs_of(gates, gate)
        node = uint64(first + gate)
        if c == FALSE:
            for i in range(lanes):
                flows[a, i] += flows[node, i]
            for i in range(lanes):
                flows[b, i] += flows[node, i]
            continue
        for i in range(lanes):
            one_share, other_share = _both_shares(shares[uint64(gate), i])
            one[i] = flows[node, i] * one_share
            other[i] = flows[node, i] * other_share
        _add_to_both(flows, a, b, one)
        _add_to_both(flows, c, d, other)


@inlined
def _add_to_both(table: np.ndarray, a: int, b: int, amounts: np.ndarray) -> None:
    for i in range(uint64(len(amounts))):
        table[a, i] += amounts[i]
    for i in range(uint64(len(amounts))):
        table[b, i] += amounts[i]


@kernel
def _flow_changes(
    gates: np.ndarray, shares: np.ndarray, flows: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    """Return the derivative of each flow along `direction`.

    Flow moves to the product of a gate whose models have the larger mean direction.
    """
    first = len(flows) - len(gates)
    lanes = uint64(len(direction))
    means = np.zeros(flows.shape)
    changes = np.zeros(flows.shape)
    for lane in range(lanes):
        for variable in range(direction.shape[1]):
            means[literal(variable, True), lane] = direction[lane, variable]
    one = np.empty(lanes)
    other = np.empty(lanes)
    for gate in range(uint64(len(gates))):
        a, b, c, d = inputs_of(gates, gate)
        for i in range(lanes):
            kept = shares[gate, i]
            to_one, to_other = (1.0, 0.0) if c == FALSE else _both_shares(kept)
            one[i] = to_one * (means[a, i] + means[b, i])
            one[i] += to_other * (means[c, i] + means[d, i])
        for i in range(lanes):
            means[uint64(first) + gate, i] = one[i]
    for gate in range(len(gates) - 1, -1, -1):
        a, b, c, d = inputs_of(gates, gate)
        at = uint64(first + gate)
        for i in range(lanes):
            kept = shares[uint64(gate), i]
            to_one, to_other = (1.0, 0.0) if c == FALSE else _both_shares(kept)
            difference = means[a, i] + means[b, i] - means[c, i] - means[d, i]
            moved = flows[at, i] * to_one * to_other * difference
            one[i] = changes[at, i] * to_one + moved
            other[i] = changes[at, i] * to_other - moved
        _add_to_both(changes, a, b, one)
        _add_to_both(changes, c, d, other)
    return changes


@kernel
def best_models(gates: np.ndarray, scores: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return each row's best model, or -1 throughout if it has none."""
    n_rows, n_variables = scores.shape
    first = literal(n_variables, False)
    values = empty_values(gates, scores)
    width = values.shape[1]
    models = np.zeros(scores.shape, np.int8)
    pending = np.empty(len(gates) + 2, np.int64)
    for start in range(0, n_rows, width):
        lanes = min(width, n_rows - start)
        rows = slice(start, start + lanes)
        _set_literals(values, scores[rows], known[rows])
        for gate in range(uint64(len(gates))):
            a, b, c, d = inputs_of(gates, gate)
            for i in range(uint64(lanes)):
                one = values[a, i] + values[b, i]
                other = values[c, i] + values[d, i]
                values[uint64(first) + gate, i] = max(one, other)
        for i in range(lanes):
            if values[-1, i] == -np.inf:
                models[start + i].fill(-1)
                continue
            pending[0] = len(values) - 1
            n_pending = 1
            while n_pending:
                n_pending -= 1
                node = pending[n_pending]
                if node >= first:
                    a, b, c, d = gates[node - first]
                    if values[a, i] + values[b, i] < values[c, i] + values[d, i]:
                        a = c
                        b = d
                    pending[n_pending] = a
                    pending[n_pending + 1] = b
                    n_pending += 2
                elif node > TRUE:
                    models[start + i, node // 2 - 1] = node % 2
    return models


@kernel
def top_models(
    gates: np.ndarray, scores: np.ndarray, known: np.ndarray, k: int
) -> np.ndarray:
    """Return (row, k, variable): the k best models, with -1 beyond the last one."""
    n_rows, n_variables = scores.shape
    n_gates = len(gates)
    first = literal(n_variables, False)
    values = np.empty((first + n_gates, k))
    # For each rank at a gate: the two inputs, and the rank taken from each.
    origins = np.empty((n_gates, k, 4), np.int64)
    models = np.zeros((n_rows, k, n_variables), np.int8)
    literals = np.empty((first, 1))
    for row in range(n_rows):
        values.fill(-np.inf)
        rows = slice(row, row + 1)
        _set_literals(literals, scores[rows], known[rows])
        for node in range(first):
            values[node, 0] = literals[node, 0]
        for gate in range(n_gates):
            for side in (0, 2):
                a = np.int64(gates[gate, side])
                b = np.int64(gates[gate, side + 1])
                _merge_products(values, a, b, values[first + gate], origins[gate])
        for rank in range(k):
            if values[-1, rank] == -np.inf:
                models[row, rank].fill(-1)
                continue
            pending = [(len(values) - 1, rank)]
            while pending:
                node, own_rank = pending.pop()
                if node >= first:
                    a, i, b, j = origins[node - first, own_rank]
                    pending.append((a, i))
                    pending.append((b, j))
                elif node > TRUE:
                    models[row, rank, node // 2 - 1] = node % 2
    return models


@kernel
def _merge_products(
    values: np.ndarray, a: int, b: int, best: np.ndarray, origins: np.ndarray
) -> None:
    """Insert the products of two ranked lists into the ranked list `best`."""
    k = len(best)
    for i in range(k):
        for j in range(k // (i + 1)):
            value = values[a, i] + values[b, j]
            if not value > best[-1]:
                break
            place = k - 1
            while place and best[place - 1] < value:
                best[place] = best[place - 1]
                for field in range(4):
                    origins[place, field] = origins[place - 1, field]
                place -= 1
            best[place] = value
            origins[place, 0] = a
            origins[place, 1] = i
            origins[place, 2] = b
            origins[place, 3] = j
