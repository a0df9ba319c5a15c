"""The run's cost ceiling. Each call sets aside the most it could cost, so the ceiling holds in parallel."""

import itertools
import threading
import time
from math import fsum
from typing import NamedTuple

from scaffoldbench.errors import Interrupted

# A call this old belongs to a worker that died. Its money stays set aside, but nobody waits for it.
_ABANDONED_SECONDS = 3600


class Reservation(NamedTuple):
    number: int
    usd: float


class Budget:
    """Shared by all workers. Ledgers use only `reserve` and `settle`, whose values can cross a network."""

    def __init__(self, limit_usd: float | None, already_spent: float = 0.0) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = already_spent
        """What calls with a known price have cost."""
        self._refused = False
        self._held: dict[Reservation, float] = {}
        self._numbers = itertools.count()
        self._settled = threading.Condition()

    @property
    def exhausted(self) -> bool:
        """There is no point in starting another trial."""
        return self._refused or (self.limit_usd is not None and self.spent_usd >= self.limit_usd)

    def reserve(self, most: float, least: float, wait: float = 0.2) -> Reservation | None:
        """Set `most` aside or, when no other call will give any back, what is left if that is `least`.

        `None` means that others still held the money after `wait` seconds: ask again.
        """
        with self._settled:
            if not self._settled.wait_for(lambda: self._left() > most or not self._in_flight(), wait):
                return None
            left = self._left()
            if left <= least:
                self._refused = True
                raise Interrupted(
                    f"The run has spent ${self.spent_usd:.2f} of its ${self.limit_usd:.2f}, and the next "
                    "call could pass that. Raise --max-cost, then resume."
                )
            reservation = Reservation(next(self._numbers), min(most, left))
            self._held[reservation] = time.monotonic()
            return reservation

    def settle(self, reservation: Reservation, cost_usd: float | None) -> None:
        with self._settled:
            if self._held.pop(reservation, None) is not None:
                self.spent_usd += cost_usd or 0.0
            self._settled.notify_all()

    def _left(self) -> float:
        if self.limit_usd is None:
            return float("inf")
        return self.limit_usd - self.spent_usd - fsum(reservation.usd for reservation in self._held)

    def _in_flight(self) -> bool:
        return any(time.monotonic() - since < _ABANDONED_SECONDS for since in self._held.values())
