"""One trial's use of tokens, money and time, checked against its limits."""

import threading

from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.trial_clock import TrialClock
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.usage import Bill, Usage, total_cost


class Ledger:
    """The running totals of one trial, shared by its agent, subagents and summarisers. Thread-safe."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.clock = TrialClock()
        self.usage = Usage()
        """Usage of successful calls. Failed calls do not count towards limits."""
        self.cost_usd: float | None = 0.0
        """What `usage` cost. `None` once a price is unknown."""
        self._known_cost = 0.0
        self._lock = threading.Lock()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.limits.max_seconds - self.clock.seconds)

    def charge(self, bill: Bill) -> None:
        """Count a successful call towards the limits."""
        with self._lock:
            self.usage += bill.usage
            self.cost_usd = total_cost((self.cost_usd, bill.cost_usd))
            self._known_cost += bill.cost_usd or 0.0

    def check_limits(self) -> None:
        """Raise `TrialEnded` if the trial may not make another call."""
        limits = self.limits
        if self.usage.total >= limits.max_tokens:
            raise TrialEnded("max_tokens", f"The trial reached its limit of {limits.max_tokens:,} tokens.")
        if self._known_cost >= limits.max_cost_usd:
            raise TrialEnded("max_cost", f"The trial reached its limit of ${limits.max_cost_usd:g}.")
        if not self.seconds_left:
            raise TrialEnded("max_time", f"The trial reached its limit of {limits.max_seconds:g} seconds.")
