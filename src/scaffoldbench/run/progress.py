"""The progress output of a run, on standard error."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.console import Console, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.formatting import dollars, duration, plural, printable
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.activity import Activity, TraceFollower
from scaffoldbench.record.folder import RunWriter
from scaffoldbench.record.trial import Trial, TrialKey

SILENCE_SECONDS = 60
"""Output that is no terminal says how the run is going after so long without a line."""

_MAX_ROWS = 20
_BAR_WIDTH = 20
_STYLES = {
    "resolved": "green",
    "not resolved": "red",
    "unfinished": "yellow",
    "infrastructure error": "yellow",
}


@dataclass
class _Working:
    """A trial whose agent is at work."""

    key: TrialKey
    label: str
    writer: RunWriter
    follower: TraceFollower | None = None

    def activity(self) -> Activity:
        if (folder := self.writer.newest_folders.get(self.key)) is None:
            return Activity()
        if not self.follower or self.follower.folder != self.writer.path / folder:
            self.follower = TraceFollower(self.writer.path / folder)
        return self.follower.read()


class Progress:
    """A line for each finished trial. In a terminal, the trials under way and a bar stay below them."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        self._budget = Budget(None)
        self._total = self._done_before = 0
        self._working: dict[TrialKey, _Working] = {}
        self._outcomes: Counter[str] = Counter()
        self._price_is_unknown = False
        self._started = self._last_line_at = time.monotonic()
        self._is_redrawn = self._console.is_terminal and not self._console.is_dumb_terminal
        self._noticed = (False, False)
        self._lock = threading.Lock()

    def note(self, text: str, style: str = "") -> None:
        self._last_line_at = time.monotonic()
        with suppress(OSError):  # a terminal that went away must not cost a paid trial
            self._console.print(Text(printable(text), style), soft_wrap=True)

    @contextmanager
    def live(self, total: int, done: int, budget: Budget) -> Iterator[None]:
        self._total, self._done_before, self._budget = total, done, budget
        self._started = time.monotonic()
        if not self._is_redrawn:
            yield
            return
        with Live(
            console=self._console,
            get_renderable=self._display,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
        ) as live:
            live.refresh()
            yield

    @contextmanager
    def working(self, labels: Mapping[TrialKey, str], writer: RunWriter) -> Iterator[None]:
        """`labels` has the arm's label for each trial."""
        with self._lock:
            self._working |= {key: _Working(key, label, writer) for key, label in labels.items()}
        try:
            yield
        finally:
            with self._lock:
                for key in labels:
                    del self._working[key]

    def finished(self, trial: Trial) -> None:
        outcome = _outcome(trial)
        with self._lock:
            self._outcomes[outcome] += 1
            self._price_is_unknown |= trial.spent_usd is None
            counter = f"[{self._done:>{len(str(self._total))}}/{self._total}]"
        line = f"{counter} {trial.task_id}  {trial.arm} #{trial.attempt}  {outcome}"
        self.note(f"{line} ({facts})" if (facts := _facts(trial)) else line, _STYLES[outcome])

    def notice(self, cancellation: Cancellation) -> None:
        """Say when the run begins to stop, which a signal handler cannot safely do, or is silent for long."""
        state = (cancellation.draining.is_set(), cancellation.cancelled.is_set())
        if state != self._noticed:
            self._noticed = state
            plan = "Stopping now." if state[1] else "Finishing the trials under way; Ctrl-C stops them too."
            self.note(f"{cancellation.why} {plan}", "yellow")
        if not self._is_redrawn and time.monotonic() - self._last_line_at > SILENCE_SECONDS:
            self.note("\n".join([self._status(), *(f"  {row}" for row in self._rows(_MAX_ROWS, 160))]))

    @property
    def _done(self) -> int:
        return self._done_before + self._outcomes.total()

    def _display(self) -> RenderableType:
        """Plain segments, since laying out a table of rich's would take CPU from the run."""
        width, height = self._console.size
        rows = self._rows(min(_MAX_ROWS, height // 2), width)
        bar_width = min(_BAR_WIDTH, width // 8)
        filled = bar_width * self._done // max(self._total, 1)
        full, empty = "#-" if self._console.options.ascii_only else "━─"
        return Segments(
            [
                *(Segment(f"{row}\n", Style(dim=True)) for row in rows),
                Segment(full * filled, Style(color="green")),
                Segment(empty * (bar_width - filled), Style(dim=True)),
                Segment(_cut(f" {self._status()}", width - bar_width)),
            ]
        )

    def _rows(self, most: int, width: int) -> list[str]:
        """At most so many lines, on the trials that began first. Only their traces are read."""
        with self._lock:
            working = list(self._working.values())
        shown = working if len(working) <= most else working[: max(most - 1, 0)]
        rows = _aligned([_cells(each) for each in shown], width)
        return rows + [f"and {len(working) - len(shown):,} more"] * (len(shown) < len(working))

    def _status(self) -> str:
        with self._lock:
            done, finished_now, working = self._done, self._outcomes.total(), len(self._working)
            counts = [f"{number} {outcome}" for outcome, number in self._outcomes.items()]
        elapsed = time.monotonic() - self._started
        spent = "an unknown sum" if self._price_is_unknown else dollars(self._budget.spent_usd)
        facts = [f"{done}/{self._total}", f"{spent} spent"]
        if finished_now:
            facts.append(f"about {duration(elapsed / finished_now * (self._total - done))} left")
        return " · ".join([*facts, f"{working} working", *counts])


def _cells(working: _Working) -> list[str]:
    activity = working.activity()
    return [
        printable(" ".join(working.key.task_id.split())),
        printable(f"{' '.join(working.label.split())} #{working.key.attempt}"),
        f"step {activity.step}",
        dollars(activity.cost_usd),
        printable(activity.doing),
    ]


def _aligned(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Each cell but the last takes at most a fifth of the line."""
    widths = [min(max(map(cell_len, column)), width // 5) for column in zip(*rows, strict=True)][:-1]
    return [_cut("  ".join([*map(_padded, row, widths), row[-1]]), width) for row in rows]


def _padded(text: str, width: int) -> str:
    """A long name loses its middle, since names tend to differ at their ends."""
    if cell_len(text) > width > 2:
        text = f"{set_cell_size(text, (width - 1) // 2)}…{set_cell_size(text[::-1], width // 2)[::-1]}"
    return set_cell_size(text, width)


def _cut(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, max(width - 1, 0))}…"


def _outcome(trial: Trial) -> str:
    if trial.status == "graded" and not trial.error:
        return "resolved" if trial.resolved else "not resolved"
    return "infrastructure error" if trial.status == "infra_error" else "unfinished"


def _facts(trial: Trial) -> str:
    if trial.error or trial.stop == "imported":
        return f"{trial.error or trial.reason:.600}"
    facts = trial.cause, trial.flags and "flagged", trial.stop, plural(trial.steps, "step")
    return ", ".join(str(fact) for fact in (*facts, dollars(trial.cost_usd)) if fact)
