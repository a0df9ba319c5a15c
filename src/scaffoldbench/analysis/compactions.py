"""How often an arm's compaction strategy fired, from the counts that its trials store."""

from collections.abc import Sequence
from typing import Self

from scaffoldbench.record.base import Record
from scaffoldbench.record.trial import Trial


class Frequency(Record):
    """How often something happened in an arm's graded trials."""

    trials: int
    share_of_trials: float
    per_trial: float

    @classmethod
    def of(cls, trials: Sequence[Trial], key: str) -> Self:
        times = [trial.counts.get(key, 0) for trial in trials]
        some = sum(map(bool, times))
        return cls(trials=some, share_of_trials=some / len(times), per_trial=sum(times) / len(times))


class CompactionRates(Record):
    """An arm's compactions. The last two fields are `None` if a trial does not tell them apart."""

    all: Frequency
    scheduled: Frequency | None
    """Those that the strategy's own settings called for."""
    forced: Frequency | None
    """Those that the window forced past the strategy's settings."""

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Self:
        every, scheduled, forced = "compactions", "compactions.scheduled", "compactions.forced"
        counts = [trial.counts for trial in trials]
        is_known = all(c.get(every, 0) == c.get(scheduled, 0) + c.get(forced, 0) for c in counts)
        return cls(
            all=Frequency.of(trials, every),
            scheduled=Frequency.of(trials, scheduled) if is_known else None,
            forced=Frequency.of(trials, forced) if is_known else None,
        )

    def warning(self) -> str | None:
        """Why the arm's results say nothing of its strategy as it was set, if they do not."""
        if not self.all.trials:
            return (
                "its compaction strategy never fired, so its results do not measure the strategy. "
                "Lower its trigger, or use longer tasks."
            )
        if self.scheduled and not self.scheduled.trials:
            return (
                "its compaction strategy fired only when the window forced it, so its results do not measure "
                "its settings. Lower its trigger or `keep`, or use a larger window."
            )
        return None
