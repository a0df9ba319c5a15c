"""Searches the text of trials: messages, commands, output, patches and test logs."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scaffoldbench.errors import InputError
from scaffoldbench.record.events import Call, End, ToolRun, Turn
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, TRACE, Run
from scaffoldbench.record.messages import Text, Thinking, ToolCall, ToolResult
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.pages.text import pattern_of
from scaffoldbench.report.pages.trajectory import Step, TrajectoryView

MAX_SECONDS = 3.0
MAX_TRIALS_FOUND = 50
MAX_QUERY_CHARS = 200

_SNIPPETS_PER_TRIAL = 3
_CONTEXT_CHARS = 80


class Passage(NamedTuple):
    """A text, and where the trial's page shows it."""

    place: str
    anchor: str
    page: int
    text: str


@dataclass(frozen=True)
class Found:
    """A trial with its first few snippets."""

    trial: Trial
    snippets: Sequence[Passage] = ()
    more: int = 0
    """How many further passages match."""


@dataclass
class Search:
    """What a search found before it ended or stopped."""

    found: list[Found] = field(default_factory=list)
    searched: int = 0
    unreadable: list[Trial] = field(default_factory=list)


def search(run: Run, trials: Sequence[Trial], sought: str) -> Search:
    """Ignores case. It stops after `MAX_SECONDS` or `MAX_TRIALS_FOUND`, but always searches one trial."""
    result, deadline, pattern = Search(), time.monotonic() + MAX_SECONDS, pattern_of(sought)
    for trial in trials:
        result.searched += 1
        try:
            hits = [(each, at) for each in _passages(run, trial, sought) if (at := pattern.search(each.text))]
        except (InputError, OSError):
            result.unreadable.append(trial)
            hits = []
        if hits:
            snippets = [each._replace(text=_snippet(at)) for each, at in hits[:_SNIPPETS_PER_TRIAL]]
            result.found.append(Found(trial, snippets, len(hits) - len(snippets)))
        if len(result.found) >= MAX_TRIALS_FOUND or time.monotonic() > deadline:
            break
    return result


def _passages(run: Run, trial: Trial, sought: str) -> Iterator[Passage]:
    """Those that may match. Parsing a trace is slow, so its file is searched first."""
    yield Passage("task id", "", 1, trial.task_id)
    if json.dumps(sought, ensure_ascii=False)[1:-1].lower() in _read(run, trial, TRACE).lower():
        trajectory = TrajectoryView(run, trial)
        for step in trajectory.steps:
            for kind, text in _texts(trajectory, step):
                yield Passage(f"{step.title.lower()}, {kind}", step.anchor, step.page, text)
    for place, anchor, name in (("patch", "patch", PATCH), ("test output", "test-match", TEST_OUTPUT)):
        if sought.lower() in (text := _read(run, trial, name)).lower():
            yield Passage(place, anchor, 1, text)
    yield Passage("verdict", "", 1, trial.error or trial.reason)


def _texts(trajectory: TrajectoryView, step: Step) -> Iterator[tuple[str, str]]:
    for event in step.events:
        match event:
            case Turn():
                for block in trajectory.trace.messages[event.message].blocks:
                    match block:
                        case Text() | Thinking():
                            yield "message" if isinstance(block, Text) else "thinking", block.text
                        case ToolCall():
                            yield f"{block.name} call", "\n".join(map(str, block.arguments.values()))
                        case ToolResult():
                            yield f"{block.tool} output", block.text
            case ToolRun(offloaded=str(text)):
                yield "unfiltered output", text
            case Call(error=str(text)):
                yield "failed call", text
            case End():
                yield "end", event.detail


def _read(run: Run, trial: Trial, name: str) -> str:
    return path.read_bytes().decode(errors="replace") if (path := run.file(trial, name)) else ""


def _snippet(match: re.Match[str]) -> str:
    """The match, with what is near it on its line."""
    text, start, end = match.string, match.start(), match.end()
    before = text[max(0, start - _CONTEXT_CHARS - 1) : start].rpartition("\n")[2]
    after = text[end : end + _CONTEXT_CHARS + 1].partition("\n")[0]
    before = f"…{before[1:]}" if len(before) > _CONTEXT_CHARS else before.lstrip()
    after = f"{after[:-1]}…" if len(after) > _CONTEXT_CHARS else after.rstrip()
    return before + match[0] + after
