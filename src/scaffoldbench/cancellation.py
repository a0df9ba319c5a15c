"""Stopping a run: gently, so that trials under way finish, or at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import FrameType
from typing import TypeVar

from scaffoldbench.errors import Interrupted

T = TypeVar("T")

POLL_SECONDS = 0.1


class Cancellation:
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

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Interrupted(self.why)

    def pause(self, seconds: float) -> None:
        """Wait before starting something new, unless nothing new may start."""
        if self.draining.wait(seconds):
            raise Interrupted(self.why)

    def result(self, future: Future[T]) -> T:
        """Wait for something that only a new trial needs."""
        while not wait([future], POLL_SECONDS).done:
            self.pause(0)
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


def in_background(work: Callable[[], T]) -> Future[T]:
    """For work that must never hold up the exit, such as a download."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
