"""mini-swe-agent and ATIF trajectories, as trials with traces that `audit` and `whatif` can read."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaffoldbench.analysis.counts import count_events
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash, parse_json, read_text
from scaffoldbench.interop.imports.atif import AtifReader, is_atif
from scaffoldbench.interop.imports.protocol import ImportedTrial
from scaffoldbench.interop.imports.transcriber import Transcriber
from scaffoldbench.model.mini_swe_agent import MAX_TRAJECTORY_BYTES, is_trajectory, read_trajectory
from scaffoldbench.record.events import Call, End, Start
from scaffoldbench.record.folder import PATCH, TRACE
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.messages import Text, ToolCall, ToolResult, ToolSpec
from scaffoldbench.record.model_names import is_builtin
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import total_cost, total_usage
from scaffoldbench.task.task import Task

_JSON_NAME = re.compile(r"(?:\.(?:traj|atif|trajectory))?\.json(?:\.gz)?$", re.IGNORECASE)
_STOPS = {"Submitted": "done", "LimitsExceeded": "limit", "ContextWindowExceededError": "context_overflow"}

# mini-swe-agent does not record its one tool, which is about this size.
_BASH = ToolSpec(
    name="bash",
    description="Run a command.",
    parameters={"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)


@dataclass
class _Found:
    path: Path
    task_id: str
    agent: str
    model: str
    writer: TraceWriter
    stop: str = "unknown"
    patch: str = ""
    resolved: bool | None = None
    parts: set[Path] = field(default_factory=set)
    """Other files that belong to it."""


def recognises(path: Path) -> bool:
    return any(_format(file) for file in _json_files(path))


def read(paths: Sequence[Path], tasks: Mapping[str, Task]) -> list[ImportedTrial]:
    files = {file.resolve(): file for path in paths for file in _json_files(path)}.values()
    found = [
        _read_mini(file) if kind == "mini" else _read_atif(file) for file in files if (kind := _format(file))
    ]
    parts = {part for each in found for part in each.parts}
    attempts: Counter[tuple[str, str, str]] = Counter()
    trials = []
    for each in (each for each in found if each.path.resolve() not in parts):
        key = each.agent, each.model, each.task_id
        trials.append(_trial(each, attempts[key]))
        attempts[key] += 1
    return trials


def _json_files(path: Path) -> Iterator[Path]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        # Archives made on macOS hold a `._` companion for each file.
        if _JSON_NAME.search(file.name) and not file.name.startswith("._") and file.is_file():
            yield file


def _format(file: Path) -> str | None:
    """A file whose name says that it is a trajectory is never passed over, however damaged."""
    if ".traj.json" in file.name.lower():
        return "mini"
    try:
        data = _json(file)
    except InputError:
        return "atif" if re.search("trajectory|atif", file.name, re.IGNORECASE) else None
    return "atif" if is_atif(data) else "mini" if is_trajectory(data) else None


def _json(file: Path) -> Any:
    return parse_json(read_text(file, limit=MAX_TRAJECTORY_BYTES), file)


def _read_mini(path: Path) -> _Found:
    trajectory = read_trajectory(path)
    transcriber, bills = Transcriber(TraceWriter()), iter(trajectory.bills)
    transcriber.system = [Text(text=trajectory.system)]
    transcriber.tools = [_BASH] if any(call.id for m in trajectory.messages for call in m.calls) else []
    unanswered: list[ToolCall] = []
    for message in trajectory.messages:
        if message.role == "assistant":
            transcriber.reply(message, trajectory.model, next(bills))
            unanswered = message.calls
            continue
        for block in message.blocks:
            if isinstance(block, ToolResult):
                transcriber.answer(unanswered.pop(0), block)
            else:
                transcriber.add_user_blocks([block])
    transcriber.flush()
    stop = _STOPS.get(trajectory.exit_status, trajectory.exit_status or "unknown")
    patch = trajectory.submission if stop == "done" else ""
    return _Found(
        path, trajectory.task_id, "mini-swe-agent", trajectory.model, transcriber.writer, stop, patch
    )


def _read_atif(path: Path) -> _Found:
    reader, transcriber = AtifReader(path), Transcriber(TraceWriter())
    reader.transcribe(transcriber)
    transcriber.flush()
    root, name = reader.root, _JSON_NAME.sub("", path.name)
    facts = _harbor_facts(path) | root.extra
    fallback = (root.session_id or path.resolve().parent.name) if name == "trajectory" else name
    return _Found(
        path,
        task_id=str(facts.get("task_id") or facts.get("instance_id") or fallback),
        agent=str(facts.get("arm") or root.agent.name),
        model=root.model,
        writer=transcriber.writer,
        stop=str(facts.get("stop") or "unknown"),
        resolved=facts["resolved"] if isinstance(facts.get("resolved"), bool) else None,
        parts=reader.files - {path.resolve()},
    )


def _harbor_facts(path: Path) -> dict[str, Any]:
    """Harbor keeps a trial's `result.json` beside the `agent` folder that holds its trajectory."""
    folder = path.resolve().parent
    if folder.name != "agent" or not (file := folder.with_name("result.json")).is_file():
        return {}
    match _json(file):
        case {"task_name": name, "verifier_result": {"rewards": {"reward": int() | float() as reward}}}:
            return {"task_id": name, "resolved": reward >= 1}
        case {"task_name": name}:
            return {"task_id": name}
        case _:
            return {}


def _trial(found: _Found, attempt: int) -> ImportedTrial:
    arm = ArmInfo(
        id=content_hash("trajectories", found.agent, found.model),
        label=f"{found.agent} {found.model}".strip(),
        model=found.model,
        scaffold=found.agent,
        measures_model=not is_builtin(found.model),
    )
    found.writer.write(End(stop=found.stop))
    trace = found.writer.so_far()
    bills = [call.bill for call in trace.all(Call)]
    cost = total_cost(bill.cost_usd for bill in bills)
    trial = Trial(
        task_id=found.task_id,
        arm=arm.label,
        arm_id=arm.id,
        attempt=attempt,
        status="ungraded" if found.resolved is None else "graded",
        resolved=found.resolved,
        stop=found.stop,
        steps=found.writer.step,
        usage=total_usage(bill.usage for bill in bills),
        usage_estimated=any(bill.estimated for bill in bills),
        cost_usd=cost,
        spent_usd=cost,
        counts=count_events(trace),
    )
    events = [Start(task_id=found.task_id, arm_id=arm.id, attempt=attempt), *trace.events]
    # The time of the import says nothing of the trial.
    files = {TRACE: "".join(event.model_dump_json(exclude={"at"}) + "\n" for event in events).encode()}
    if found.patch:
        files[PATCH] = found.patch.encode()
    return ImportedTrial(arm, trial, str(found.path), files)
