"""The trajectories of mini-swe-agent and SWE-agent, and ATIF files that are in no Harbor job."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from scaffoldbench.interop.imports import swe_agent
from scaffoldbench.interop.imports.arms import agent_arm, home_of
from scaffoldbench.interop.imports.atif import AtifReader
from scaffoldbench.interop.imports.findings import Batch, Finding, Kind, Outcome, model_names, passes
from scaffoldbench.interop.imports.totals import with_totals, with_trace
from scaffoldbench.interop.imports.transcriber import Transcriber
from scaffoldbench.model.mini_swe_agent import read_trajectory
from scaffoldbench.record.messages import Text, ToolCall, ToolResult, ToolSpec
from scaffoldbench.record.trace import TraceWriter

_SUFFIX = re.compile(r"(?:\.(?:traj|atif|trajectory))?(?:\.json)?(?:\.gz)?$", re.IGNORECASE)
# The exit statuses that are an agent's own doing. Any other is the name of an exception that stopped it.
_STOPS = {
    "Submitted": "done",
    "LimitsExceeded": "limit",
    "TimeExceeded": "max_time",
    "ContextWindowExceededError": "context_overflow",
    "RepeatedFormatError": "agent_failed",
    "submitted": "done",
    "exit_cost": "max_cost",
    "exit_total_execution_time": "max_time",
    "exit_context": "context_overflow",
    "exit_format": "agent_failed",
}

# mini-swe-agent does not record its one tool, which is about this size.
_BASH = ToolSpec(
    name="bash",
    description="Run a command.",
    parameters={"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)


def stop_of(exit_status: str) -> str:
    """SWE-agent puts the cause in brackets where it adds a word, as in `submitted (exit_cost)`."""
    wrapped = re.fullmatch(r"(?:(?:submitted|skipped) \()+([^()]+)\)+", exit_status)
    status = wrapped[1] if wrapped else exit_status.removeprefix("Uncaught ")
    return _STOPS.get(status, status or "unknown")


def is_fault(stop: str) -> bool:
    """Whether it is an exception's name, or SWE-agent's word for a sandbox that failed."""
    return stop[:1].isupper() or stop == "exit_environment_error"


def read(mini: Sequence[Path], swe: Sequence[Path], atif: Sequence[Path]) -> Iterator[Batch]:
    by_run: defaultdict[tuple[Path, str], list[Finding]] = defaultdict(list)
    for paths, reader in ((mini, _read_mini), (swe, _read_swe_agent)):
        for path in paths:
            finding = reader(path)
            by_run[_run_folder(path, finding.task_id), reader.__name__].append(finding)
    for (folder, _), findings in by_run.items():
        yield from passes(Batch(Kind.TRAJECTORIES, folder, findings, model_names(findings)))
    found = {path.resolve(): _read_atif(path) for path in atif}
    parts = {part for path, (_, files) in found.items() for part in files - {path}}
    if roots := [finding for path, (finding, _) in found.items() if path not in parts]:
        yield Batch(Kind.WHOLE, atif[0], roots)


def _run_folder(path: Path, task_id: str) -> Path:
    folder = path.resolve().parent
    return folder.parent if folder.name == task_id else folder


def _read_mini(path: Path) -> Finding:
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
    stop = stop_of(trajectory.exit_status)
    finding = Finding(
        trajectory.task_id,
        agent_arm("mini-swe-agent", trajectory.model),
        facts={"stop": stop},
        patch=trajectory.submission.encode() or None if stop == "done" else None,
    )
    return with_trace(finding, transcriber)


def _read_swe_agent(path: Path) -> Finding:
    trajectory = swe_agent.read_trajectory(path)
    task_id = _SUFFIX.sub("", path.name)
    arm = agent_arm("SWE-agent", trajectory.model)
    if not trajectory.model:  # so that two runs whose models are not recorded stay apart
        arm = agent_arm(f"SWE-agent {home_of(_run_folder(path, task_id)).name}", "")
    transcriber = Transcriber(TraceWriter())
    if trajectory.atif["steps"]:
        AtifReader(path, trajectory.atif).transcribe(transcriber)
    finding = Finding(
        task_id,
        arm,
        facts={"stop": stop_of(trajectory.exit_status)},
        patch=trajectory.submission.encode(errors="replace") or None,
    )
    return with_totals(with_trace(finding, transcriber), trajectory.usage, trajectory.cost_usd)


def _read_atif(path: Path) -> tuple[Finding, set[Path]]:
    """The trial, and every file that is part of it."""
    reader, transcriber = AtifReader(path), Transcriber(TraceWriter())
    reader.transcribe(transcriber)
    root, name = reader.root, _SUFFIX.sub("", path.name)
    fallback = (root.session_id or path.resolve().parent.name) if name == "trajectory" else name
    finding = Finding(
        str(root.extra.get("task_id") or root.extra.get("instance_id") or fallback),
        agent_arm(str(root.extra.get("arm") or root.agent.name), root.model),
        facts={"stop": str(root.extra.get("stop") or "unknown")},
    )
    if isinstance(resolved := root.extra.get("resolved"), bool):
        finding = replace(finding, outcome=Outcome("graded", resolved))
    return with_trace(finding, transcriber), reader.files
