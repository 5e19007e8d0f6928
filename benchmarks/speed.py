"""Speed beside the peers: interleaved in one run, on one thread unless a row says so.

Usage: python speed.py [PART ...], with the parts that `main` lists.
"""

import os
import sys
import warnings

import numpy as np
import torch
from common import print_table, race
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from sklearn_constrained import ConstrainedNeuralClassifier
from sklearn_constrained.constraints import Hierarchy, Implies
from sklearn_constrained.decoding import best_trees


def fitting(n_rows=6400, epochs=8):
    import cooper

    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 100)).astype(np.float32)
    children, parents = np.sort(
        [rng.choice(500, 2, replace=False) for _ in range(500)]
    ).T
    # Each label implies all later ones, so the gold labels obey the rules.
    Y = (X[:, :1] > np.linspace(2, -2, 500)).astype(np.int8)
    rules = [Implies(a, b) for a, b in zip(children, parents, strict=True)]

    tree = Hierarchy([(i, min(i + 1 + (499 - i) // 2, 499)) for i in range(499)])

    def ours(constraints, **params):
        ConstrainedNeuralClassifier(
            constraints=constraints, batch_size=64, max_epochs=epochs, **params
        ).fit(X, Y)

    class Problem(cooper.ConstrainedMinimizationProblem):
        def __init__(self):
            super().__init__()
            multiplier = cooper.multipliers.DenseMultiplier(num_constraints=500)
            self.rules = cooper.Constraint(
                multiplier=multiplier, constraint_type=cooper.ConstraintType.INEQUALITY
            )

        def compute_cmp_state(self, net, inputs, targets):
            logits = net(inputs)
            p = logits.sigmoid()
            state = cooper.ConstraintState(
                violation=(p[:, children] - p[:, parents]).relu().mean(0)
            )
            return cooper.CMPState(
                loss=criterion(logits, targets),
                observed_constraints={self.rules: state},
            )

    def loop(with_cooper):
        net = torch.nn.Sequential(
            torch.nn.Linear(100, 256), torch.nn.ReLU(), torch.nn.Linear(256, 500)
        )
        optimizer = torch.optim.Adam(net.parameters(), fused=True)
        inputs, targets = torch.from_numpy(X), torch.from_numpy(Y).float()
        if with_cooper:
            problem = Problem()
            dual = torch.optim.SGD(problem.dual_parameters(), 0.01, maximize=True)
            both = cooper.optim.SimultaneousOptimizer(
                cmp=problem, primal_optimizers=optimizer, dual_optimizers=dual
            )
        for _ in range(epochs):
            for rows in torch.randperm(n_rows).split(64):
                if with_cooper:
                    both.roll(
                        {"net": net, "inputs": inputs[rows], "targets": targets[rows]}
                    )
                else:
                    optimizer.zero_grad()
                    criterion(net(inputs[rows]), targets[rows]).backward()
                    optimizer.step()

    criterion = torch.nn.BCEWithLogitsLoss()
    times = race(
        {
            "bare torch loop, no rules": lambda: loop(False),
            "ours, 500 rules": lambda: ours(rules, inference="argmax"),
            "ours, valid space of a tree": lambda: ours(tree),
            "Cooper, 500 rules": lambda: loop(True),
            "ours, no rules": lambda: ours(None),
            "MLPClassifier": lambda: MLPClassifier(
                256, batch_size=64, max_iter=epochs
            ).fit(X, Y),
        },
        rounds=9,
    )
    bare = times["bare torch loop, no rules"]
    print_table(
        [
            {"fit": name, "seconds": f"{t:.2f}", "ratio": f"{t / bare:.2f}"}
            for name, t in times.items()
        ]
    )


def decoding():
    from supar.structs import DependencyCRF
    from torch_struct import DependencyCRF as StructCRF
    from ufal.chu_liu_edmonds import chu_liu_edmonds

    def row(n, batch):
        scores = np.random.default_rng(0).normal(size=(batch, n, n + 1))
        lengths = np.full(batch, n)
        # The peers for Eisner compute in float32, and ufal in float64.
        singles = scores.astype(np.float32)
        square = np.pad(scores, ((0, 0), (1, 0), (0, 0)))
        # ufal has no single-root mode; a large penalty on the root's arcs gives one.
        rooted = square - 1000 * (np.arange(n + 1) == 0)
        as_tensor = torch.tensor(square).float().requires_grad_()
        sizes = torch.tensor(lengths)
        times = race(
            {
                "mst": lambda: best_trees(
                    scores, lengths, projective=False, n_threads=1
                ),
                "ufal": lambda: [chu_liu_edmonds(one) for one in rooted],
                "eisner": lambda: best_trees(
                    singles, lengths, projective=True, n_threads=1
                ),
                "SuPar": lambda: DependencyCRF(as_tensor.clone(), sizes).argmax,
                "torch-struct": lambda: (
                    StructCRF(
                        as_tensor[:, 1:, 1:].clone(), sizes, multiroot=False
                    ).argmax
                ),
            },
            rounds=3,
        )
        best_peer = min(times["SuPar"], times["torch-struct"])
        return (
            {"words": n}
            | {f"{name} µs": f"{1e6 * t / batch:.1f}" for name, t in times.items()}
            | {
                "ufal / mst": f"{times['ufal'] / times['mst']:.1f}",
                "best peer / eisner": f"{best_peer / times['eisner']:.0f}",
            }
        )

    print_table(
        [row(n, min(3200 // n, 160_000 // n**2)) for n in (10, 25, 50, 100, 200)]
    )


def main(parts):
    import speed_of_rules
    import speed_of_structures
    import speed_of_training
    import speed_on_treebanks

    on_data = {
        "circuits": speed_of_structures.circuits,
        "parsing": speed_on_treebanks.parsing,
    }
    every_part = {
        f.__name__: f
        for f in (
            fitting,
            speed_of_training.function,
            speed_of_training.search,
            speed_of_training.busy_machine,
            decoding,
            speed_of_structures.marginals,
            speed_of_rules.compiling,
            speed_of_rules.one_row,
        )
    } | on_data
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name in parts or every_part:
            if name in on_data and "SKLEARN_CONSTRAINED_DATA" not in os.environ:
                print(f"Skipped {name}: SKLEARN_CONSTRAINED_DATA is not set.")
            else:
                every_part[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
