"""The table of how often each arm's compaction strategy fired."""

from typing import TYPE_CHECKING

from scaffoldbench.analysis.compactions import Frequency
from scaffoldbench.formatting import UNDEFINED, count, percent
from scaffoldbench.report.table import Table

if TYPE_CHECKING:  # `audit` uses this module, and needs no SciPy to print a stored result
    from scaffoldbench.analysis.summary import RunSummary

FORCED = "Forced: the window was nearly full, so the strategy acted early or kept less than it is set to."


def compaction_table(summary: "RunSummary") -> Table | None:
    arms = [
        (arm, rates)
        for arm in summary.arms
        if (rates := arm.compactions) and (arm.compaction != "none" or rates.all.trials)
    ]
    if not arms:
        return None
    rows = [
        [
            arm.arm,
            _trials(rates.all, arm.trials),
            *(
                count(each.per_trial if each else None, 2)
                for each in (rates.all, rates.scheduled, rates.forced)
            ),
            _trials(rates.forced, arm.trials),
        ]
        for arm, rates in arms
    ]
    notes = [FORCED] * any(rates.forced and rates.forced.trials for _, rates in arms)
    notes += [f"{UNDEFINED}: the trials do not record which were forced."] * any(
        rates.forced is None for _, rates in arms
    )
    columns = ["arm", "trials", "times per trial", "as set", "forced", "trials with a forced one"]
    return Table("How often compaction fired", columns, rows, notes)


def _trials(frequency: Frequency | None, trials: int) -> str:
    if frequency is None:
        return UNDEFINED
    return f"{frequency.trials:,} of {trials:,} ({percent(frequency.share_of_trials, 0)})"
