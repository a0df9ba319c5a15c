"""Builds the chart of pass@1 over nightly runs."""

from collections.abc import Sequence

from scaffoldbench.analysis.summary import ArmSummary
from scaffoldbench.report.nightly_history import Night
from scaffoldbench.report.pages.charts import add_estimate, colour
from scaffoldbench.report.pages.plot_geometry import RATE, Axis, Plot

NIGHTS = 90


def nightly_trend(nights: Sequence[Night], arms: Sequence[ArmSummary]) -> Plot | None:
    """Plot pass@1 over the most recent nightly runs."""
    nights = nights[-NIGHTS:]
    if not nights:
        return None
    x = Axis.of("night", -0.5, len(nights) - 0.5, lambda number: f"{nights[round(number)].at:%b %d}", 1)
    plot = Plot("pass@1 by night; shaded where the gate failed", x, RATE)
    for number, night in enumerate(nights):
        if night.status == "regressed":
            left, right = number - 0.5, number + 0.5
            plot.add(
                "area", [(left, 0), (left, 1), (right, 1), (right, 0)], "regressed", f"{night.run} regressed"
            )
    for index, arm in enumerate(arms):
        # Skip the nights on which the arm used another model, such as `reference`.
        seen = [
            (number, past.pass_at_1)
            for number, night in enumerate(nights)
            for past in night.arms
            if (past.arm, past.model) == (arm.arm, arm.model) and past.pass_at_1
        ]
        plot.add("line", [(number, estimate.value) for number, estimate in seen], colour(index))
        for number, estimate in seen:
            add_estimate(plot, number, estimate, colour(index), f"{arm.arm}, {nights[number].at:%Y-%m-%d}")
    return plot
