"""Works through a run's trials, on several cores if there is enough to do."""

import gc
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from scaffoldbench.analysis.unit_prices import forget_unit_prices
from scaffoldbench.record.trial import Trial

T = TypeVar("T")

_STEPS_PER_WORKER = 2000
"""With fewer, starting a process takes longer than it saves."""

_work: Callable[[int], Any]
"""Set in each worker. It is inherited and not pickled, so it can hold a user's strategy."""


@dataclass(frozen=True)
class Workers:
    """How many processes may share the work, and whom to tell of the trials done and their total."""

    count: int = 1
    on_progress: Callable[[int, int], None] = lambda done, total: None

    def map(self, work: Callable[[Trial], T], trials: Sequence[Trial]) -> Iterator[T]:
        """The results in order. Each process holds one trace at a time."""
        forget_unit_prices()
        self.on_progress(0, len(trials))
        for done, result in enumerate(self._results(work, trials), 1):
            self.on_progress(done, len(trials))
            yield result

    def _results(self, work: Callable[[Trial], T], trials: Sequence[Trial]) -> Iterator[T]:
        count = min(self.count, len(trials), sum(trial.steps for trial in trials) // _STEPS_PER_WORKER)
        # A fork is safe only without threads, and not at all on macOS.
        if count < 2 or sys.platform != "linux" or threading.active_count() > 1:
            yield from map(work, trials)
            return
        yield work(trials[0])  # what this imports, the workers need not
        fork = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, fork, _start_worker, (lambda index: work(trials[index]),))
        try:
            yield from pool.map(_do, range(1, len(trials)), chunksize=4)
        finally:
            pool.shutdown(cancel_futures=True)


ALONE = Workers()


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Up to `most` of the items, evenly spaced."""
    if len(items) <= most:
        return items
    return [items[(2 * number + 1) * len(items) // (2 * most)] for number in range(most)]


def _start_worker(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    gc.freeze()
    gc.set_threshold(1_000_000)  # a trace's objects are freed with it, so collecting sooner finds nothing
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the pool
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)


def _do(index: int) -> Any:
    return _work(index)
