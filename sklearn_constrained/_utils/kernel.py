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
    n_threads = min(n_threads, len(work), int(work.sum()) // _WORK_PER_THREAD)
    if n_threads <= 1:
        run_rows(0, len(work))
        return
    done = np.cumsum(work)
    shares = done[-1] * np.arange(1, n_threads) / n_threads
    cuts = [0, *np.searchsorted(done, shares, side="right").tolist(), len(work)]
    others = [in_thread(partial(run_rows, *x)) for x in itertools.pairwise(cuts[1:])]
    run_rows(cuts[0], cuts[1])
    for job in others:
        job.result()


def in_thread(function: Callable[[], _Result]) -> Future[_Result]:
    """Unlike an executor, this still works once the main thread has ended."""
    job = Future[_Result]()

    def run() -> None:
        try:
            job.set_result(function())
        except BaseException as error:
            job.set_exception(error)

    threading.Thread(target=run).start()
    return job
