"""Stopping a run: by draining, which lets running trials finish, or by cancelling them."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from math import inf
from types import FrameType
from typing import TypeVar

from scaffoldbench.errors import Interrupted

T = TypeVar("T")

POLL_SECONDS = 0.1


class Cancellation:
    """Whether a run has been told to stop, and why. Shared by all its threads."""

    def __init__(self) -> None:
        self.draining = threading.Event()
        """No new trial starts."""
        self.cancelled = threading.Event()
        """Trials under way are interrupted too."""
        self.why = ""

    def drain(self, why: str) -> None:
        self.why = self.why or why
        self.draining.set()

    def cancel(self, why: str) -> None:
        self.drain(why)
        self.cancelled.set()

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Interrupted(self.why)

    def raise_if_draining(self) -> None:
        if self.draining.is_set():
            raise Interrupted(self.why)

    def pause(self, seconds: float) -> None:
        """Sleep, but raise as soon as the run drains."""
        if self.draining.wait(seconds):
            raise Interrupted(self.why)

    def result(self, future: Future[T]) -> T:
        """Wait for a future, but raise as soon as the run drains."""
        while not wait([future], POLL_SECONDS).done:
            self.raise_if_draining()
        return future.result()

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        """Ctrl-C drains, and a second one cancels. So does SIGTERM, whose sender will not wait."""

        def handle(number: int, frame: FrameType | None) -> None:
            if number != signal.SIGINT:
                self.cancel(f"Stopped by {signal.Signals(number).name}.")
            elif self.draining.is_set():
                self.cancel("Interrupted.")
            else:
                self.drain("Interrupted.")

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under `nohup`
            numbers.append(signal.SIGHUP)
        can_handle = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handle) for number in numbers if can_handle}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


class EitherEvent(threading.Event):
    """An event that is set when one of two others is."""

    def __init__(self, one: threading.Event, other: threading.Event) -> None:
        super().__init__()
        self._one, self._other = one, other

    def is_set(self) -> bool:
        return self._one.is_set() or self._other.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (inf if timeout is None else timeout)
        while not self.is_set() and (left := deadline - time.monotonic()) > 0:
            self._one.wait(min(left, POLL_SECONDS))
        return self.is_set()


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run it on a daemon thread, so that a download, say, cannot delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
