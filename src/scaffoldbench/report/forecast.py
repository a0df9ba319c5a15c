"""The table for `run --dry-run`: the trials to run, their likely cost and the minimum detectable effect."""

from collections.abc import Mapping
from pathlib import Path

from scaffoldbench.analysis.cost_forecast import earlier_runs, forecast
from scaffoldbench.analysis.power import POWER, detectable_difference
from scaffoldbench.formatting import UNKNOWN, count, dollars, percent, plural
from scaffoldbench.record.manifest import Manifest
from scaffoldbench.record.usage import total_cost
from scaffoldbench.report.table import Table


def forecast_table(planned: Manifest, results: Path, pending: Mapping[str, int] | None = None) -> Table:
    """Build the table. For a resumed run, `pending` has the number of trials left, by arm id."""
    earlier = earlier_runs(results) if any(arm.measures_model for arm in planned.arms) else []
    tasks, comparisons = len(planned.tasks), max(1, len(planned.arms) - 1)
    rows, costs, total = [], [], 0
    for arm in planned.arms:
        trials = tasks * planned.k if pending is None else pending.get(arm.id, 0)
        likely = forecast(planned, arm, earlier)
        each = likely.cost_per_trial_usd if trials else 0.0
        costs.append(None if each is None else each * trials)
        rows.append([arm.label, count(trials), _about(costs[-1]), likely.basis])
        total += trials
    difference = detectable_difference(tasks, planned.k, comparisons)
    detectable = f"none, with only {plural(tasks, 'task')}."
    if difference is not None:
        detectable = f"about {difference * 100:.1f} points of pass@1, with {percent(POWER, 0)} power."
    return Table(
        f"{plural(total, 'trial')} to run",
        ["arm", "trials", "likely cost", "based on"],
        rows,
        [
            f"Likely cost in all: {_about(total_cost(costs))}.",
            f"Minimum detectable difference between two arms: {detectable}",
        ],
    )


def _about(cost: float | None) -> str:
    return UNKNOWN if cost is None else "~" * (cost > 0) + dollars(cost)
