"""The progress output of a run, on standard error."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.formatting import dollars, plural, printable
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.trial import Trial

_STYLES = {
    "resolved": "green",
    "not resolved": "red",
    "unfinished": "yellow",
    "infrastructure error": "yellow",
}


class Progress:
    """A line for each finished trial and, in a terminal, a live bar below them."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        self._budget = Budget(None)
        self._total = self._done_before = self._working = 0
        self._outcomes: Counter[str] = Counter()
        self._price_is_unknown = False
        self._started = time.monotonic()
        self._noticed = (False, False)
        self._lock = threading.Lock()

    def note(self, text: str, style: str = "") -> None:
        with suppress(OSError):  # a terminal that went away must not cost a paid trial
            self._console.print(Text(printable(text), style), soft_wrap=True)

    @contextmanager
    def live(self, total: int, done: int, budget: Budget) -> Iterator[None]:
        self._total, self._done_before, self._budget = total, done, budget
        self._started = time.monotonic()
        if not self._console.is_terminal:
            yield
            return
        with Live(console=self._console, get_renderable=self._status, transient=True, redirect_stdout=False):
            yield

    @contextmanager
    def working(self, agents: int) -> Iterator[None]:
        with self._lock:
            self._working += agents
        try:
            yield
        finally:
            with self._lock:
                self._working -= agents

    def finished(self, trial: Trial) -> None:
        outcome = _outcome(trial)
        with self._lock:
            self._outcomes[outcome] += 1
            self._price_is_unknown |= trial.spent_usd is None
            counter = f"[{self._done:>{len(str(self._total))}}/{self._total}]"
        line = f"{counter} {trial.task_id}  {trial.arm} #{trial.attempt}  {outcome}"
        self.note(f"{line} ({facts})" if (facts := _facts(trial)) else line, _STYLES[outcome])

    def notice(self, cancellation: Cancellation) -> None:
        """Say so when the run begins to stop. A signal handler cannot print safely, so this is polled."""
        state = (cancellation.draining.is_set(), cancellation.cancelled.is_set())
        if state != self._noticed:
            self._noticed = state
            plan = "Stopping now." if state[1] else "Finishing the trials under way; Ctrl-C stops them too."
            self.note(f"{cancellation.why} {plan}", "yellow")

    @property
    def _done(self) -> int:
        return self._done_before + self._outcomes.total()

    def _status(self) -> RenderableType:
        with self._lock:
            done, finished_now = self._done, self._outcomes.total()
            counts = [f"{number} {outcome}" for outcome, number in self._outcomes.items()]
        elapsed = time.monotonic() - self._started
        spent = "an unknown sum" if self._price_is_unknown else dollars(self._budget.spent_usd)
        facts = [f"{done}/{self._total}", *counts, f"{self._working} working", f"{spent} spent"]
        if finished_now:
            facts.append(f"about {_duration(elapsed / finished_now * (self._total - done))} left")
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self._total, done, width=20), Text(" · ".join(facts)))
        return row


def _outcome(trial: Trial) -> str:
    if trial.status == "graded" and not trial.error:
        return "resolved" if trial.resolved else "not resolved"
    return "infrastructure error" if trial.status == "infra_error" else "unfinished"


def _facts(trial: Trial) -> str:
    if trial.error or trial.stop == "imported":
        return f"{trial.error or trial.reason:.600}"
    facts = trial.cause, trial.flags and "flagged", trial.stop, plural(trial.steps, "step")
    return ", ".join(str(fact) for fact in (*facts, dollars(trial.cost_usd)) if fact)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
