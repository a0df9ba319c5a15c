"""A monotonic clock that stands still while this process is suspended, as by Ctrl-Z or `docker pause`."""

import threading
import time

_TICK_SECONDS = 0.25
_SUSPENSION_SECONDS = 2.0
"""A gap between two ticks that is longer than this is a suspension."""


class _Clock:
    def __init__(self) -> None:
        self.suspended = 0.0
        self._last_tick = 0.0
        self._ticker: threading.Thread | None = None
        self._lock = threading.Lock()

    def tick(self) -> float:
        with self._lock:
            real = time.monotonic()
            if not (self._ticker and self._ticker.is_alive()):
                self._ticker = threading.Thread(target=self._keep_ticking, name="clock", daemon=True)
                self._ticker.start()
            elif real - self._last_tick > _SUSPENSION_SECONDS:
                self.suspended += real - self._last_tick
            self._last_tick = real
            return real - self.suspended

    def _keep_ticking(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self.tick()


_clock = _Clock()


def now() -> float:
    """Seconds from an arbitrary start. Use it for every limit that can cost an agent its trial."""
    return _clock.tick()


def suspended_seconds() -> float:
    """How long this process has been suspended in all."""
    _clock.tick()
    return _clock.suspended
