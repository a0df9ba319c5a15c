"""Formats the predicted cost of other compaction strategies as tables, for the `whatif` command."""

from scaffoldbench.analysis.simulation import Footprint
from scaffoldbench.analysis.summaries import ASSUMED_SUMMARY_TOKENS
from scaffoldbench.analysis.whatif import ArmWhatIf, WhatIf
from scaffoldbench.context.summariser import ASSUMED_WINDOW
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, plural
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Table

_COLUMNS = (
    *("compaction", "trials compacted", "compactions", "peak tokens", "input tokens", "change"),
    *("cache hit rate", "cost", "change"),
)
_SUMMARY_NOTES = {
    "recorded": "A strategy that asks for the very summary that a trace holds gets it, with its bill.",
    "run": "New summaries are as long as those that the run holds, and are billed.",
    "assumed": f"The run holds no summary, so each is billed as {ASSUMED_SUMMARY_TOKENS} tokens long.",
}


def whatif_tables(whatif: WhatIf) -> list[Table]:
    notes = [whatif.caveat, "Every row is priced at today's rates, the recorded one too."]
    sources = {source for arm in whatif.arms for each in arm.strategies for source in each.summaries}
    notes += [note for source, note in _SUMMARY_NOTES.items() if source in sources]
    return [*map(_arm, whatif.arms), Table("", notes=notes)]


def _arm(arm: ArmWhatIf) -> Table:
    size = arm.context_window
    notes = [
        f"{each.compaction}: {plural(each.overflows, 'trial')} would overflow; later steps are not counted."
        for each in arm.strategies
        if each.overflows
    ]
    if size is None:
        notes.append(
            f"The window is unknown, so {ASSUMED_WINDOW:,} tokens is assumed. Give --context-window."
        )
    if arm.estimated:
        notes.append("The recorded tokens are estimates: no provider reported them.")
    notes += guessed_rate_note([arm.arm] * arm.cache_rate_guessed)
    window = f", {size:,}-token window" if size else ""
    title = f"{arm.arm}: {plural(arm.trials, 'trial')}{window}, cache: {arm.cache}"
    return Table(title, _COLUMNS, [_row(each, arm) for each in (arm.recorded, *arm.strategies)], notes)


def _row(footprint: Footprint, arm: ArmWhatIf) -> list[str]:
    usage = footprint.usage

    def change(value: float | None, base: float | None) -> str:
        if footprint.overflows:  # the steps that are left out would look like a saving
            return "overflows"
        return UNDEFINED if value is None or not base else f"{round(value / base - 1, 3) + 0:+.1%}"

    return [
        footprint.compaction,
        f"{footprint.trials_compacted} of {arm.trials}",
        count(footprint.compactions),
        count(footprint.peak_tokens),
        count(usage.prompt),
        change(usage.prompt, arm.recorded.usage.prompt),
        percent(usage.cache_read / usage.prompt if usage.prompt else None),
        dollars(footprint.cost_usd),
        change(footprint.cost_usd, arm.recorded.cost_usd),
    ]
