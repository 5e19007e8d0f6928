"""The parts of speed.py that time exact reasoning under rules."""

import functools
import operator
import time

import numpy as np
import torch
from common import data_folder, print_table, race
from hmc_data import load

from sklearn_constrained import constraints as c
from sklearn_constrained.structures import (
    DependencyTrees,
    ValidLabelSets,
    ValidTagSequences,
)


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def circuits():
    import klay
    from pysdd.sdd import SddManager

    def row(name, clauses, rules, labels):
        valid, n = ValidLabelSets(rules, labels), len(labels)
        scores, direction = torch.randn(2, 256, n)
        compiling = seconds(lambda: valid.log_partition(scores[:1]))
        manager, circuit = SddManager(n, auto_gc_and_minimize=True), klay.Circuit()
        root = manager.true()
        for clause in clauses:
            root &= functools.reduce(operator.or_, map(manager.literal, clause))
        circuit.add_sdd(root)
        peer = torch.vmap(circuit.to_torch_module("log", compile=False))

        def theirs():
            """Return only the marginals, since klay cannot differentiate twice."""
            x, log_p = scores.clone().requires_grad_(), torch.nn.functional.logsigmoid
            peer(log_p(x), log_p(-x)).sum().backward()
            return x.grad + scores.sigmoid()

        def ours():
            valid.marginals(scores.clone().requires_grad_()).backward(direction)

        torch.testing.assert_close(theirs(), valid.marginals(scores), atol=1e-2, rtol=0)
        times = race({"ours": ours, "klay": theirs})
        return {
            "256 marginals and their gradient": name,
            "compiling, s": f"{compiling:.2f}",
            "ours, ms": f"{1000 * times['ours']:.1f}",
            "klay / ours": f"{times['klay'] / times['ours']:.1f}",
        }

    lines = (
        (data_folder("road_r_rules") / "requirements_dimacs.txt")
        .read_text()
        .splitlines()[1:]
    )
    road = [[int(x) for x in line.split()[:-1]] for line in lines if line.strip()]
    rules = [
        c.AtLeastOne([x if x > 0 else c.Not(-x) for x in clause]) for clause in road
    ]
    ValidLabelSets("a or b -> c and not d", "abcd").marginals(np.zeros((1, 4)))
    print_table([row("road_r_rules", road, rules, range(1, 42))])
    data = load("cellcycle_FUN", "test")
    edges = [
        [-1 - data.labels.index(child), 1 + data.labels.index(parent)]
        for child, parent in data.edges
    ]
    print_table([row("cellcycle_FUN", edges, c.Hierarchy(data.edges), data.labels)])


def marginals(n=25, batch=64):
    import torch_struct
    from supar import structs

    tags = ["O", *(f"{edge}-{role}" for role in "ABCDEFGH" for edge in "BI")]
    chain = ValidTagSequences(c.ValidTransitions("IOB2"), tags)
    is_banned = torch.tensor(
        [[b[0] == "I" and a[1:] != b[1:] for b in tags] for a in tags]
    )
    words, arcs = torch.randn(batch, n, len(tags)), torch.randn(batch, n + 1, n + 1)
    sizes = torch.full((batch,), n)
    moves = -1e4 * is_banned.float()
    with_start = torch.nn.functional.pad(moves, (0, 1, 0, 1))

    def fresh(x):
        return x.clone().requires_grad_()

    races = {
        "tag chains": (
            lambda: chain.marginals(words),
            lambda: structs.LinearChainCRF(fresh(words), with_start, sizes).marginals,
            lambda: (
                torch_struct.LinearChainCRF(words[:, 1:, :, None] + moves.T).marginals
            ),
        ),
        "projective trees": (
            lambda: DependencyTrees(projective=True).marginals(arcs[:, 1:]),
            lambda: structs.DependencyCRF(fresh(arcs), sizes).marginals,
            lambda: (
                torch_struct.DependencyCRF(
                    fresh(arcs)[:, 1:, 1:].clone(), sizes, multiroot=False
                ).marginals
            ),
        ),
        "all trees": (
            lambda: DependencyTrees(projective=False).marginals(arcs[:, 1:]),
            lambda: structs.MatrixTree(fresh(arcs), sizes).marginals,
            lambda: (
                torch_struct.NonProjectiveDependencyCRF(
                    arcs[:, 1:, 1:].clone()
                ).marginals
            ),
        ),
    }
    rows = []
    for name, runs in races.items():
        ours, *peers = race(dict(enumerate(runs))).values()
        rows.append(
            {
                f"Marginals at {n} words": name,
                "ours, µs": f"{1e6 * ours / batch:.0f}",
                "best peer / ours": f"{min(peers) / ours:.1f}",
            }
        )
    print_table(rows)
