"""Where a failed trial's work went astray, as its trace shows."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from scaffoldbench.analysis.counts import was_killed
from scaffoldbench.context.actions import ActionInfo, action_info, command_of
from scaffoldbench.context.shell_parser import split_commands
from scaffoldbench.formatting import encodable, plural, some
from scaffoldbench.navigation.paths import is_peripheral, is_source
from scaffoldbench.record.events import End, ToolRun
from scaffoldbench.record.messages import Observation, ToolResult
from scaffoldbench.record.trace import Trace
from scaffoldbench.task.patches import split_patch

LABELS = {
    "never_opened_fix_file": "never opened a file of the fix",
    "changed_other_files": "opened it, and changed others",
    "lost_edit": "lost an edit",
    "repeated_itself": "repeated itself",
    "never_ran_tests": "never ran a test",
    "stopped_with_failing_tests": "stopped with tests failing",
    "reached_limit": "ran into a limit",
    "commands_killed": "had commands killed",
}

_REPEATS = 3
_QUOTED = 100
_LIMITS = re.compile(r"max_\w+|context_overflow|patch_too_large|sandbox_broken")
_TEST_SCRIPT = re.compile(r"(?i)test(?!bed)|check|repro|verify")
_RUNS_SCRIPT = re.compile(r"(ba)?sh|python[\d.]*|node|ruby")
# A pipe, or an outside agent, hides the exit status.
_SUMMARY_OF_FAILURE = re.compile(r"\b[1-9]\d* (failed|failing)\b|^(FAILED|FAIL|not ok)\b|^# fail [1-9]", re.M)


@dataclass(frozen=True)
class _Action:
    run: ToolRun
    info: ActionInfo
    output: str

    def __str__(self) -> str:
        call = self.run.call
        words = command_of(call) or f"{call.name} {self.run.path or json.dumps(call.arguments)}"
        return f"`{' '.join(words[: 2 * _QUOTED].split())[:_QUOTED]}` at step {self.run.step}"


def astray(
    trace: Trace, stop: str, patch: bytes | None, gold_files: Sequence[str], left_out: Sequence[str]
) -> dict[str, str]:
    """The evidence for each of `LABELS` that applies. `left_out` is what git kept out of the patch."""
    actions = _actions(trace)
    fix = [path for path in gold_files if is_source(path) and not is_peripheral(path)] or list(gold_files)
    found = {
        **dict(_about_the_fix(actions, patch, fix)),
        "lost_edit": next(_lost_edits(actions, patch, fix, left_out), ""),
        "repeated_itself": _repetition(actions),
        **dict(_about_tests(actions)),
        "reached_limit": _limit(trace, stop),
        "commands_killed": _killed(actions),
    }
    return {kind: encodable(evidence) for kind, evidence in found.items() if evidence}


def _actions(trace: Trace) -> list[_Action]:
    outputs = {
        result.call_id: result.text for message in trace.messages.values() for result in message.results
    }
    actions = []
    for run in trace.all(ToolRun):
        seen = Observation(text="", kind=run.kind, path=run.path, details=run.details)
        output = run.offloaded or (outputs.get(run.call.id, "") if run.call.id else "")
        actions.append(_Action(run, action_info(run.call, ToolResult.of(run.call, seen)), output))
    return actions


def _about_the_fix(
    actions: Sequence[_Action], patch: bytes | None, fix: Sequence[str]
) -> Iterator[tuple[str, str]]:
    changes = split_patch(patch or b"")
    if not fix or any(not change.paths.isdisjoint(fix) for change in changes):
        return
    opened = [path for path in fix if any(_opens(action, path) for action in actions)]
    others = [change.path for change in changes if change.paths and not is_peripheral(change.path)]
    if not opened:
        yield "never_opened_fix_file", f"no tool call names {some(fix, 3)}"
    elif others:
        yield "changed_other_files", f"it opened {some(opened, 3)}, and changed {some(others, 3)}"


def _opens(action: _Action, path: str) -> bool:
    if any(f"/{named}".endswith(f"/{path}") for named in action.info.paths):
        return True
    # After `cd shop`, a command names `tax.py` or `*.py`.
    folder, name = posixpath.split(path)
    words = [word for words in split_commands(command_of(action.run.call) or "") for word in words]
    is_in_folder = not folder or any(word.rstrip("/").endswith(posixpath.basename(folder)) for word in words)
    is_listing = action.info.program in ("ls", "find", "tree")
    return not is_listing and any(
        f"/{word}".endswith(f"/{path}")
        or (is_in_folder and word == name)
        or ("*" in word and action.info.kind != "search" and fnmatchcase(path, word.removeprefix("./")))
        for word in words
    )


def _lost_edits(
    actions: Sequence[_Action], patch: bytes | None, fix: Sequence[str], left_out: Sequence[str]
) -> Iterator[str]:
    changed = {path for change in split_patch(patch or b"") for path in change.paths}
    edits = [action for action in actions if action.info.kind == "edit"]
    for index, edit in enumerate(edits):
        paths = set(edit.info.paths)
        later = [other for other in edits[index + 1 :] if not other.run.is_error]
        if edit.run.is_error:
            is_redone = any(not paths or not paths.isdisjoint(other.info.paths) for other in later)
            if edit.run.kind == "edit" and not is_redone:  # a command may fail after it has written
                yield f"{edit} failed, and was not made again"
        elif ignored := sorted(paths.intersection(left_out)):
            yield f"git ignores {ignored[0]}, so {edit} is not in the patch"
        elif patch is not None and (undone := sorted(paths.intersection(fix) - changed)):
            yield f"{edit} left no change to {undone[0]} in the patch"


def _repetition(actions: Sequence[_Action]) -> str:
    """The same call with the same result, and no change to a file in between."""
    seen: Counter[str] = Counter()
    most, worst = 0, None
    for action in actions:
        call, result = action.run.call, re.sub(r"(?<![\d.])[\d.]++ ?m?s\b", "", action.output)  # timings vary
        key = json.dumps([action.run.span, call.name, call.arguments, result], sort_keys=True)
        if action.info.kind == "edit" and not action.run.is_error and key not in seen:
            seen.clear()
        seen[key] += 1
        if seen[key] > most:
            most, worst = seen[key], action
    return f"it made the same call {most} times, the last being {worst}" if most >= _REPEATS else ""


def _about_tests(actions: Sequence[_Action]) -> Iterator[tuple[str, str]]:
    tests = [action for action in actions if _is_test_run(action)]
    if not tests:
        yield "never_ran_tests", f"in {plural(len(actions), 'tool call')}"
    elif tests[-1].run.is_error or _SUMMARY_OF_FAILURE.search(tests[-1].output):
        yield "stopped_with_failing_tests", f"its last test run, {tests[-1]}, failed"


def _is_test_run(action: _Action) -> bool:
    """A script that the agent wrote to reproduce the bug is a test too."""
    commands = split_commands(command_of(action.run.call) or "")
    scripts = (words[1:2] if _RUNS_SCRIPT.fullmatch(words[0]) else words[:1] for words in commands)
    return action.info.kind == "test" or any(
        "." in word and _TEST_SCRIPT.search(word) for script in scripts for word in script
    )


def _limit(trace: Trace, stop: str) -> str:
    details = [end.detail for end in trace.all(End) if end.stop == stop]
    return f"{stop}: {details[-1][:200]}".rstrip(": ") if details and _LIMITS.fullmatch(stop) else ""


def _killed(actions: Sequence[_Action]) -> str:
    killed = [action for action in actions if was_killed(action.run)]
    return f"{plural(len(killed), 'command')}, the first being {killed[0]}" if killed else ""
