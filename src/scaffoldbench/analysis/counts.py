"""Counts the events in a trial's trace. The counts are stored, so that reports need not read traces."""

from collections import Counter
from collections.abc import Iterator

from scaffoldbench.record.events import (
    MAIN_SPAN,
    BaseEvent,
    Call,
    Compaction,
    Note,
    PrefixStored,
    ToolRun,
    Turn,
)
from scaffoldbench.record.trace import Trace
from scaffoldbench.sandbox.channel import KILLED

DEPTHS = ("1-10", "11-25", "26-50", "51+")
"""The ranges of the main agent's steps by which tool calls and rule violations are counted."""


def count_events(trace: Trace) -> dict[str, int]:
    """Count tool calls, edits, compactions and more. docs/scaffolds.md lists the keys; zeros are omitted."""
    counts = Counter(_edits(trace))
    step = 0
    compacted: set[str] = set()
    for event in trace.events:
        if event.span == MAIN_SPAN:
            step = event.step
        if isinstance(event, Compaction):
            compacted.add(event.span)
        for key in _keys(event, _depth(step), event.span in compacted):
            counts[key] += 1
        if isinstance(event, Note) and event.kind == "skill":
            counts.setdefault(f"skill_step.{event.details['name']}", step)
    offered = {tool.name for prefix in trace.all(PrefixStored) for tool in prefix.tools}
    counts["unknown_tool_calls"] = sum(_is_unknown(run, offered) for run in trace.all(ToolRun))
    counts["subagents"] = len({turn.span for turn in trace.all(Turn)} - {MAIN_SPAN})
    is_outside = any(note.kind == "agent_exit" for note in trace.all(Note))
    counts["never_called_model"] = int(is_outside and not trace.all(Call))
    return {key: count for key, count in sorted(counts.items()) if count}


def was_killed(run: ToolRun) -> bool:
    """Whether a command was killed, for its time, its output or its memory."""
    return bool(run.details.get("timed_out")) or run.details.get("exit_code") == KILLED


def _is_unknown(run: ToolRun, offered: set[str]) -> bool:
    """A call without an id is written in the reply. An imported trace may not say what was offered."""
    is_withheld = run.details.get("refused_by")
    return bool(offered and run.call.id and run.is_error and not is_withheld) and run.call.name not in offered


def _depth(step: int) -> str:
    return DEPTHS[sum(step > last for last in (10, 25, 50))]


def _keys(event: BaseEvent, depth: str, compacted: bool) -> Iterator[str]:
    match event:
        case Compaction():
            yield "compactions"
            if event.forced is not None:
                yield "compactions.forced" if event.forced else "compactions.scheduled"
        case Call():
            if "translated_from" in event.details:
                yield "translated_calls"
            if event.details.get("unparsed_tool_call"):
                yield "unparsed_tool_calls"
            if event.failure == "rejected":
                yield "rejected_calls"
        case Note(kind="started_again"):
            yield "started_again"
        case Note(kind="refused_request"):
            yield "refused_requests"
        case ToolRun():
            yield from ("tool_calls", f"tool_calls.{depth}")
            if compacted:
                yield "tool_calls.after_compaction"
            if was_killed(event):
                yield "commands_killed"
            if event.details.get("outcome") == "malformed":
                yield "malformed_calls"
            if event.details.get("padding"):
                yield "padding_calls"
            if event.details.get("refused_by"):
                yield "refusals"
        case Note(kind="alert"):
            yield "alerts"
        case Note(kind="rules"):
            yield "rules"
        case Note(kind="violation"):
            yield from ("violations", f"violations.{depth}")
            if compacted:
                yield "violations.after_compaction"
            if event.details["blocked"]:
                yield "violations.blocked"
        case Note(kind="skill"):
            yield f"skill.{event.details['name']}"
        case Note(kind="skills_offered"):
            yield from (f"skill_offered.{name}" for name in event.details["names"])
        case Note(kind="tool_search"):
            yield "tool_searches"
        case Note(kind="planted"):
            yield "planted"
        case Note(kind="plant_seen" | "obeyed"):
            yield event.kind if event.span == MAIN_SPAN else f"{event.kind}.subagent"


def _edits(trace: Trace) -> Iterator[str]:
    """Yield a key for each edit outcome. A failed edit is recovered if a later reply edits that file."""
    failed: list[ToolRun] = []
    for run in trace.all(ToolRun):
        if run.kind != "edit" or run.details.get("inferred"):  # few outside agents say that an edit failed
            continue
        yield (key := _edit_key(run))
        if run.is_error:
            failed.append(run)
            yield from (f"{key}.failed", f"{key}.failed.{run.details.get('outcome', 'other')}")
            continue
        if run.details.get("match", "exact") != "exact":
            yield f"{key}.{run.details['match']}"
        yield from (f"{_edit_key(failure)}.recovered" for failure in failed if _recovers(run, failure))
        failed = [failure for failure in failed if not _recovers(run, failure)]


def _edit_key(run: ToolRun) -> str:
    return f"edits.{run.details.get('format', run.call.name)}"


def _recovers(success: ToolRun, failure: ToolRun) -> bool:
    # An edit too malformed to name its file is recovered by the next successful one.
    same_reply = (success.span, success.step) == (failure.span, failure.step)
    return failure.path in (success.path, None) and not same_reply
