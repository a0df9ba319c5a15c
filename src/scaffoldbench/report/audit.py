"""Formats the token audit as tables, for the `audit` command."""

from collections.abc import Callable, Sequence

from scaffoldbench.analysis.audit.metrics import ArmAudit, Audit, Source
from scaffoldbench.analysis.audit.residency import SEGMENTS
from scaffoldbench.context.summariser import EXTRACTIVE
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, some
from scaffoldbench.report.compactions import FORCED
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Table

_MAX_ROWS = 8

Columns = dict[str, Callable[[ArmAudit], str]]

_HEADLINES: Columns = {
    "prefix tax": lambda arm: count(arm.prefix_tax),
    "relevance density": lambda arm: percent(arm.relevance_density),
    "retention integral": lambda arm: count(arm.retention_integral),
    "cache hit rate": lambda arm: percent(arm.cache_hit_rate),
}
_TOTALS: Columns = {
    "trials": lambda arm: count(arm.trials),
    "calls": lambda arm: count(arm.calls),
    "input tokens": lambda arm: "~" * arm.estimated + count(arm.input_tokens),
    "cached": lambda arm: count(arm.usage.cache_read),
    "output": lambda arm: "~" * arm.estimated + count(arm.usage.output),
    "cost": lambda arm: dollars(arm.cost_usd),
}
_CONTEXT_USE: Columns = {
    "peak tokens": lambda arm: count(arm.peak_tokens),
    "peak use": lambda arm: percent(arm.peak_use),
    "defined tools called": lambda arm: _called(arm),
    "read utilisation": lambda arm: percent(arm.read_utilisation),
    "read coverage on failures": lambda arm: _coverage(arm),
    "repeated calls": lambda arm: count(arm.repeated_calls),
    "loop rate": lambda arm: percent(arm.loop_rate),
    "turns to first edit": lambda arm: count(arm.turns_to_first_edit, 1),
    "alerts": lambda arm: count(arm.alerts),
    "offloaded": lambda arm: count(arm.offloaded),
    "recalls": lambda arm: count(arm.recalls),
}
_COMPACTIONS: Columns = {
    "trials compacted": lambda arm: f"{arm.compactions.trials} of {arm.trials}",
    "compactions": lambda arm: count(arm.compactions.count),
    "forced": lambda arm: count(arm.compactions.forced),
    "compression ratio": lambda arm: count(arm.compactions.compression_ratio, 2),
    "exact strings kept": lambda arm: percent(arm.compactions.string_survival),
    "re-fetches": lambda arm: count(arm.compactions.refetches),
    "thinking dropped": lambda arm: count(arm.compactions.thinking_dropped),
    "last resorts": lambda arm: count(arm.compactions.last_resorts),
    "summariser tokens": lambda arm: count(arm.compactions.summariser_usage.total),
    "summariser cost": lambda arm: dollars(arm.compactions.summariser_cost_usd),
}


def audit_tables(audit: Audit) -> list[Table]:
    arms = audit.arms
    return [
        _by_arm("Context audit", _HEADLINES | _TOTALS, arms, _headline_notes(arms)),
        _segments(arms),
        _sources("Results by tool", "tool", [(arm, arm.by_tool) for arm in arms]),
        _sources("Results by command", "command", [(arm, arm.by_command) for arm in arms]),
        _categories(arms),
        _by_arm("Use of the context", _CONTEXT_USE, arms),
        _compactions(arms),
        _cleanups(arms),
    ]


def _by_arm(title: str, columns: Columns, arms: Sequence[ArmAudit], notes: Sequence[str] = ()) -> Table:
    rows = [[arm.arm, *(cell(arm) for cell in columns.values())] for arm in arms]
    return Table(title, ["arm", *columns], rows, notes)


def _headline_notes(arms: Sequence[ArmAudit]) -> list[str]:
    notes = [
        "Prefix tax: the tokens in each call that come before the conversation. Retention integral: context "
        "size summed over a trial's turns. Relevance density is a proxy: the share of input that is the "
        "user's turns, or reads and edits of a file that the gold patch (if unknown, the trial's) changes."
    ]
    if any(arm.estimated for arm in arms):
        notes.append(
            "~ marks an estimate: no provider reported the tokens. Built-in models measure no model."
        )
    return notes + guessed_rate_note([arm.arm for arm in arms if arm.cache_rate_guessed])


def _segments(arms: Sequence[ArmAudit]) -> Table:
    rows = [
        [
            segment.replace("_", " "),
            *(
                f"{count(arm.segments[segment])} ({arm.segments[segment] / arm.input_tokens:3.0%})"
                for arm in arms
            ),
        ]
        for segment in SEGMENTS
    ]
    note = "Each request's segments are estimated, then scaled to sum exactly to the provider's count."
    return Table("Input tokens by segment", ["segment", *(arm.arm for arm in arms)], rows, [note])


def _sources(title: str, noun: str, by_arm: Sequence[tuple[ArmAudit, Sequence[Source]]]) -> Table:
    rows = [
        [
            arm.arm,
            source.name,
            count(source.calls),
            count(source.tokens_returned),
            count(source.input_tokens),
            percent(source.input_tokens / arm.input_tokens),
            dollars(source.cost_usd),
        ]
        for arm, sources in by_arm
        for source in sources[:_MAX_ROWS]
    ]
    notes = [] if rows else ["There were none."]
    if any(len(sources) > _MAX_ROWS for _, sources in by_arm):
        notes.append(f"Only the largest {_MAX_ROWS} of each arm are shown. --json has them all.")
    columns = ["arm", noun, "calls", "tokens returned", "input tokens", "share of input", "cost"]
    return Table(title, columns, rows, notes)


def _categories(arms: Sequence[ArmAudit]) -> Table:
    rows = [
        [
            arm.arm,
            each.name,
            count(each.trials),
            count(each.input_tokens),
            count(each.input_tokens / each.trials),
        ]
        for arm in arms
        for each in arm.by_category
    ]
    return Table("Input by task category", ["arm", "category", "trials", "input tokens", "per trial"], rows)


def _compactions(arms: Sequence[ArmAudit]) -> Table:
    if not any(arm.compactions.count or arm.compactions.summariser_usage.total for arm in arms):
        return Table("Compaction", notes=["No trial compacted."])
    notes = [FORCED] * any(arm.compactions.forced for arm in arms)
    for arm in arms:
        if summarisers := arm.compactions.summarisers:
            named = [f"{_summariser_name(name)} ({number:,})" for name, number in summarisers.items()]
            failures = arm.compactions.summariser_failures
            failure_note = (
                f" {failures:,} replies were missing or did not match the schema." if failures else ""
            )
            notes.append(f"{arm.arm}: summaries by {some(named)}.{failure_note}")
    return _by_arm("Compaction", _COMPACTIONS, arms, notes)


def _summariser_name(name: str) -> str:
    return "the extractive summariser, not a model" if name == EXTRACTIVE else name


def _cleanups(arms: Sequence[ArmAudit]) -> Table:
    rows = [
        [
            arm.arm,
            each.action,
            count(each.tokens),
            percent(each.tokens / arm.input_tokens),
            dollars(each.cost_usd),
        ]
        for arm in arms
        for each in arm.cleanups[:_MAX_ROWS]
    ]
    note = (
        "Each saving is estimated on its own, so they overlap. Compaction also invalidates the prompt cache, "
        "which can cost more than it saves: `whatif` gives the net figure."
    )
    columns = ["arm", "action", "tokens saved", "share of input", "money saved"]
    return Table("Possible savings, largest first", columns, rows, [note if rows else "None were found."])


def _called(arm: ArmAudit) -> str:
    called = set(arm.tools_defined) & set(arm.tools_called)
    return f"{len(called)} of {len(arm.tools_defined)}" if arm.tools_defined else UNDEFINED


def _coverage(arm: ArmAudit) -> str:
    share, failures = arm.read_coverage_on_failures, arm.failures_with_gold_files
    return UNDEFINED if share is None else f"{round(share * failures)} of {failures}"
