"""Whole fits on a GPU, beside the same fits on the CPU of the same machine."""

import numpy as np
import torch
from common import data_folder, print_table, race

from sklearn_constrained import ConstrainedNeuralClassifier, StructuredSVMParser
from sklearn_constrained.constraints import Hierarchy
from sklearn_constrained.datasets import read_conllu

CPU_THREADS = 4


def fits():
    X = np.random.default_rng(0).standard_normal((20_000, 100), np.float32)
    Y = (X[:, :1] > np.linspace(2, -2, 500)).astype(np.int8)
    tree = Hierarchy([(i, min(i + 1 + (499 - i) // 2, 499)) for i in range(499)])
    treebank = read_conllu(data_folder("ud_wolof_wtb") / "train.conllu.gz")
    small = {"constraints": tree, "max_epochs": 2}
    large = small | {
        "module_params": {"hidden_layer_sizes": [2048] * 3},
        "batch_size": 512,
    }
    return {
        "default network": (ConstrainedNeuralClassifier(**small), X, Y),
        "three layers of 2,048": (ConstrainedNeuralClassifier(**large), X, Y),
        "parser": (StructuredSVMParser(max_epochs=2), *treebank),
    }


if __name__ == "__main__":
    torch.set_num_threads(CPU_THREADS)
    rows = []
    for name, (model, X, y) in fits().items():
        times = race(
            {
                device: lambda device=device, model=model, X=X, y=y: model.set_params(
                    device=device
                ).fit(X, y)
                for device in ("cpu", "cuda")
            },
            rounds=3,
        )
        rows.append({"seconds": name} | {key: f"{x:.2f}" for key, x in times.items()})
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    print_table(rows)
