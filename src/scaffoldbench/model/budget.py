"""The run's cost ceiling. Each call sets aside the most it could cost, so the ceiling holds in parallel."""

import threading
from math import fsum, inf

from scaffoldbench.errors import Interrupted

_POLL_SECONDS = 0.1


class Budget:
    """The money that a run has spent and reserved. Shared by all workers."""

    def __init__(self, limit_usd: float | None, already_spent: float = 0.0) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = already_spent
        """What calls with a known price have cost."""
        self._held: list[float] = []
        self._settled = threading.Condition()

    def reserve(self, most: float, least: float, cancel: threading.Event) -> float:
        """Reserve `most` dollars, waiting for other calls to settle if there is too little.

        With no other call in flight, reserve all that is left, provided that it is more than `least`.
        """
        with self._settled:
            while self._left() <= most and self._held:
                if cancel.is_set():
                    raise Interrupted("The run was cancelled.")
                self._settled.wait(_POLL_SECONDS)
            if self._left() <= least:
                raise Interrupted(
                    f"The run has spent ${self.spent_usd:.2f} of its ${self.limit_usd:.2f}, and the next "
                    "call could pass that. Raise --max-cost, then resume."
                )
            self._held.append(min(most, self._left()))
            return self._held[-1]

    def settle(self, reserved: float, cost_usd: float | None) -> None:
        with self._settled:
            self._held.remove(reserved)
            self.spent_usd += cost_usd or 0.0
            self._settled.notify_all()

    def _left(self) -> float:
        return inf if self.limit_usd is None else self.limit_usd - self.spent_usd - fsum(self._held)
