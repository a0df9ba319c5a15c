"""Formats the token audit as tables, for the `audit` command."""

from collections.abc import Callable, Sequence

from scaffoldbench.analysis.audit.arms import quick_audit
from scaffoldbench.analysis.audit.metrics import ArmAudit, Audit, Source
from scaffoldbench.analysis.audit.residency import SEGMENTS
from scaffoldbench.context.summariser import EXTRACTIVE
from scaffoldbench.errors import InputError
from scaffoldbench.formatting import UNDEFINED, count, dollars, percent, some
from scaffoldbench.record.folder import Run
from scaffoldbench.report.advice import advice_table, best_advice_table
from scaffoldbench.report.advice_commands import with_commands
from scaffoldbench.report.compactions import FORCED
from scaffoldbench.report.prices import guessed_rate_note
from scaffoldbench.report.table import Table

_MAX_ROWS = 8
_NOTABLE_MISSES = 0.05

Columns = dict[str, Callable[[ArmAudit], str]]

_HEADLINES: Columns = {
    "fixed tokens a call": lambda arm: count(arm.fixed_tokens.total),
    "relevance density": lambda arm: percent(arm.relevance_density),
    "retention integral": lambda arm: count(arm.retention_integral),
    "cache hit rate": lambda arm: percent(arm.cache_hit_rate),
}
_FIXED: Columns = {
    "prefix tax": lambda arm: count(arm.prefix_tax),
    "repo map": lambda arm: count(arm.fixed_tokens.repo_map),
    "task": lambda arm: count(arm.fixed_tokens.task),
    "in all": lambda arm: count(arm.fixed_tokens.total),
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
        _fixed(arms),
        _segments(arms),
        _sources("Results by tool", "tool", [(arm, arm.by_tool) for arm in arms]),
        _sources("Results by command", "command", [(arm, arm.by_command) for arm in arms]),
        _categories(arms),
        _by_arm("Use of the context", _CONTEXT_USE, arms),
        _compactions(arms),
        advice_table(audit),
    ]


def best_advice(run: Run) -> Table | None:
    """The best few pieces of advice over a run's arms, in about a second. `None` if there is none.

    They come from the last `audit` of the run if that still holds, and otherwise from a stated sample.
    """
    try:
        return best_advice_table(with_commands(quick_audit(run), run), run)
    except InputError:  # a damaged trace, which `audit` reports, must not take a page down
        return None


def _by_arm(title: str, columns: Columns, arms: Sequence[ArmAudit], notes: Sequence[str] = ()) -> Table:
    rows = [[arm.arm, *(cell(arm) for cell in columns.values())] for arm in arms]
    return Table(title, ["arm", *columns], rows, notes)


def _headline_notes(arms: Sequence[ArmAudit]) -> list[str]:
    notes = [
        "Retention integral: context size summed over a trial's turns. Relevance density is a proxy: the "
        "share of input that is the user's turns, or reads and edits of a file that the gold patch (if "
        "unknown, the trial's) changes."
    ]
    notes += [
        f"{arm.arm}: {count(arm.cache_miss_tokens)} tokens were sent unchanged and still missed the cache, "
        f"which cost {dollars(arm.cache_miss_usd)} more than reading them from it. A server's cache may "
        "drop an entry at any time, and does after a pause."
        for arm in arms
        if arm.usage.cache_read and (arm.cache_miss_usd or 0) > _NOTABLE_MISSES * (arm.cost_usd or 0)
    ]
    if any(arm.estimated for arm in arms):
        notes.append(
            "~ marks an estimate: no provider reported the tokens. Built-in models measure no model."
        )
    return notes + guessed_rate_note([arm.arm for arm in arms if arm.cache_rate_guessed])


def _fixed(arms: Sequence[ArmAudit]) -> Table:
    note = (
        "What each call sends before any turn of the agent's. Prefix tax: the system prompt, tool "
        "definitions, instruction files and skill descriptions. The split is estimated."
    )
    return _by_arm("Fixed tokens in each call", _FIXED, arms, [note])


def _segment_rows(arm: ArmAudit) -> dict[str, int]:
    """The nine segments, with the repo map taken out of the retrieved code."""
    rows = {}
    for segment in SEGMENTS:
        if segment == "retrieved_code":
            rows["repo map"] = arm.repo_map_tokens
        rows[segment.replace("_", " ")] = arm.segments[segment]
    rows["retrieved code"] -= arm.repo_map_tokens
    return rows


def _segments(arms: Sequence[ArmAudit]) -> Table:
    by_arm = [(_segment_rows(arm), arm.input_tokens) for arm in arms]
    rows = [
        [name, *(f"{count(tokens[name])} ({tokens[name] / whole:3.0%})" for tokens, whole in by_arm)]
        for name in by_arm[0][0]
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


def _called(arm: ArmAudit) -> str:
    called = set(arm.tools_defined) & set(arm.tools_called)
    return f"{len(called)} of {len(arm.tools_defined)}" if arm.tools_defined else UNDEFINED


def _coverage(arm: ArmAudit) -> str:
    share, failures = arm.read_coverage_on_failures, arm.failures_with_gold_files
    return UNDEFINED if share is None else f"{round(share * failures)} of {failures}"
