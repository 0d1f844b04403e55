"""Long work: threads, a progress bar, and stopping on Ctrl-C."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread = threading.local()


class _Cancelled(BaseException):
    """Unwinds a worker thread whose result nobody waits for."""


def checkpoint() -> None:
    """Leave a worker thread if its run was interrupted. Solvers call this between bounded kernel calls."""
    stop = getattr(_thread, "stop", None)
    if stop is not None and stop.is_set():
        raise _Cancelled


def someone_is_watching() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def usable_cores() -> int:
    """The cores that this process may run on, which a scheduler or ``taskset`` may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SerialBlas:
    """Holds BLAS to one thread while any run is under way.

    Threads of ours and of BLAS would fight for the cores, and BLAS rounds differently at different thread
    counts. The setting is global, so overlapping runs count their holds.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holds = 0
        self.limit: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.holds == 0:
                self.limit = _blas().limit(limits=1, user_api="blas")
            self.holds += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.holds -= 1
            if self.holds == 0:
                self.limit.restore_original_limits()


serial_blas = _SerialBlas()


@dataclass(frozen=True)
class Runner:
    """Runs independent jobs. Results come in the jobs' order and do not depend on ``n_jobs``."""

    n_jobs: int = 1
    progress: bool | None = False

    def map(self, job: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        workers = min(len(items), usable_cores() if self.n_jobs == -1 else self.n_jobs)
        with serial_blas, self._bar(len(items), label) as advance:
            if workers > 1:
                return _on_threads(job, items, workers, advance)
            results = []
            for item in items:
                checkpoint()
                results.append(job(item))
                advance(1)
            return results

    @contextmanager
    def _bar(self, total: int, label: str) -> Iterator[Callable[[int], object]]:
        if not (someone_is_watching() if self.progress is None else self.progress):
            yield lambda done: None
            return
        from tqdm import tqdm

        with tqdm(total=total, desc=label, leave=False, delay=0 if self.progress else 1.5) as bar:
            yield bar.update


def _on_threads(
    job: Callable[[Item], Result], items: Sequence[Item], workers: int, advance: Callable[[int], object]
) -> list[Result]:
    stop = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_thread, "stop", stop))
    try:
        futures = [pool.submit(job, item) for item in items]
        pending = set(futures)
        while pending:
            # The timeout lets Ctrl-C through on Windows, and a cancelled outer run reach this one.
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)
            checkpoint()
            for future in done:
                future.result()
            advance(len(done))
        return [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
