"""What the benchmarks share: the data folder, resumable runs and result tables."""

import hashlib
import importlib.util
import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

CACHE = Path(__file__).parent / ".cache"
SEEDS = (0, 1, 2)
# For the longest experiments, which time nothing.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def data_folder(name):
    root = os.environ.get("SKLEARN_CONSTRAINED_DATA")
    if not root:
        sys.exit("Set SKLEARN_CONSTRAINED_DATA; benchmarks/README.md gives the layout.")
    return Path(root) / name


def hash_of_source():
    """Hash the names and contents of the library's .py files, and of these scripts."""
    library = Path(importlib.util.find_spec("sklearn_constrained").origin).parent
    digest = hashlib.sha256()
    for folder, pattern in [(library, "**/*.py"), (Path(__file__).parent, "*.py")]:
        for path in sorted(folder.glob(pattern)):
            digest.update(path.relative_to(folder).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


# Taken on import: a process goes on with the code that it loaded, whatever is edited later.
SOURCE = hash_of_source()


def remembered(run, *args, **kwargs):
    """Call `run`, unless a call with these arguments and this source left its result."""
    log = CACHE / f"{Path(run.__code__.co_filename).stem}.jsonl"
    call = json.dumps([run.__name__, args, kwargs], sort_keys=True)
    if log.exists():
        for record in map(json.loads, log.read_text().splitlines()):
            if record["call"] == call and record.get("source") == SOURCE:
                return record["result"]
    result = run(*args, **kwargs)
    CACHE.mkdir(exist_ok=True)
    record = {"call": call, "source": SOURCE, "result": result}
    with log.open("a") as file:
        print(json.dumps(record, default=float), file=file)
    print(call, result, file=sys.stderr, flush=True)
    return result


def tuned(run, arguments, grid, key, start=None):
    """Choose one parameter after another by the largest `key`, and print every trial."""
    best, trials = (
        {name: values[0] for name, values in grid.items()} | (start or {}),
        [],
    )
    for name, values in grid.items():
        results = [remembered(run, *arguments, **best | {name: x}) for x in values]
        trials += [
            {arguments[0]: f"{name}={x}"} | {k: f"{v:.2f}" for k, v in result.items()}
            for x, result in zip(values, results, strict=True)
        ]
        best[name] = values[np.argmax([result[key] for result in results])]
    print_table(trials)
    return best


def race(contenders, rounds=5):
    """Return each contender's median seconds, after a first round that is not counted."""
    times = defaultdict(list)
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: np.median(own[1:]) for name, own in times.items()}


def spread(results, key, digits=1):
    """Format the mean and sample standard deviation of a figure over seeds."""
    values = [result[key] for result in results]
    if len(values) == 1:
        return f"{values[0]:.{digits}f}"
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def print_table(rows):
    rows = [dict.fromkeys(key for own in rows for key in own) | row for row in rows]
    print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n")


def calibration_error(confidence, is_right):
    """Return the mean distance between confidence and accuracy, over ten bins."""
    confidence = np.asarray(confidence)
    bins = np.minimum((10 * confidence).astype(int), 9)
    return float(abs(np.bincount(bins, confidence - is_right)).sum() / len(confidence))
