"""How kernels are compiled and spread over threads."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import numba
import numpy as np

# Below about this many inner-loop steps, starting a thread costs more than it saves.
_WORK_PER_THREAD = 300_000

# No kernel is passed as a value, so the wrapper for that would only take time to compile.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}

_Result = TypeVar("_Result")


def kernel(function: Callable[..., object]) -> Any:
    """Compile with Numba: without the GIL, and cached where a folder is writable."""
    try:
        return numba.njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:
        return numba.njit(function, nogil=True, **_OPTIONS)


def inlined(function: Callable[..., object]) -> Any:
    """Compile a helper into the loops that call it, so that they still vectorise."""
    return numba.njit(function, forceinline=True, **_OPTIONS)


def run_in_threads(
    run_rows: Callable[[int, int], None], work: np.ndarray, n_threads: int | None
) -> None:
    """Call `run_rows(start, stop)` on runs of rows with about equal total `work`."""
    if n_threads is None:
        n_threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    n_rows = len(work)
    total = work.sum()
    n_threads = min(n_threads, n_rows, int(total) // _WORK_PER_THREAD)
    if n_threads <= 1:
        run_rows(0, n_rows)
        return
    shares = total * np.arange(1, n_threads) / n_threads
    cuts = work.cumsum().searchsorted(shares, side="right").tolist()
    others = [
        in_thread(partial(run_rows, start, stop))
        for start, stop in itertools.pairwise([*cuts, n_rows])
    ]
    run_rows(0, cuts[0])
    for job in others:
        job.result()


def in_thread(function: Callable[[], _Result]) -> Future[_Result]:
    """Call a function in a new thread. An executor would refuse once the main one ends."""
    job = Future[_Result]()

    def run() -> None:
        try:
            job.set_result(function())
        except BaseException as error:
            job.set_exception(error)

    threading.Thread(target=run).start()
    return job
