"""`replay/PATH`: a model that says again what a recorded one said, while the tools run for real."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import NamedTuple

from scaffoldbench.config import suggest
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash, expand_home
from scaffoldbench.model.mini_swe_agent import read_trajectory
from scaffoldbench.record.events import Call, Start
from scaffoldbench.record.folder import MANIFEST, TRACE, Run
from scaffoldbench.record.messages import Message, Reply, ReplyStop, Request, Text
from scaffoldbench.record.tokens import message_tokens, request_tokens
from scaffoldbench.record.trace import Trace
from scaffoldbench.record.usage import Bill, Usage


class _RecordedReply(NamedTuple):
    message: Message
    stop: ReplyStop
    by_subagent: bool = False


class _RecordedTrial(NamedTuple):
    """One recorded trial."""

    task_id: str
    attempt: int | None
    lines: Sequence[_RecordedReply]


_THE_END = _RecordedReply(Message(role="assistant", blocks=(Text(text="The recording ends here."),)), "end")


@dataclass
class Replay:
    name: str
    lines: Sequence[_RecordedReply]
    position: int = 0
    builtin = True

    def complete(self, request: Request, cancel: Event) -> Reply:
        line = self._next_line()
        self.position += 1
        offered = {tool.name for tool in request.tools}
        if not line.by_subagent and any(call.name not in offered for call in line.message.calls):
            # This scaffold cannot start the recorded subagent, so nobody will ask for its lines.
            while self._next_line().by_subagent:
                self.position += 1
        usage = Usage(input=request_tokens(request), output=message_tokens(line.message))
        return Reply(
            message=line.message, stop=line.stop, bill=Bill(usage=usage, cost_usd=0.0, estimated=True)
        )

    def _next_line(self) -> _RecordedReply:
        return self.lines[self.position] if self.position < len(self.lines) else _THE_END


class Recording:
    """A run folder (`PATH:arm=LABEL` if it has several arms), a trace, a trajectory, or a folder of those."""

    def __init__(self, path: Path) -> None:
        self.name = f"replay/{path}"
        location, _, arm = str(path).partition(":arm=")
        self._takes: defaultdict[str, list[_RecordedTrial]] = defaultdict(list)
        for take in _read(Path(expand_home(location)), arm):
            self._takes[take.task_id].append(take)
        if not self._takes:
            raise InputError(
                f"{location} holds nothing to replay. Name a run folder, a {TRACE}, "
                "a mini-swe-agent .traj.json file, or a folder of those."
            )
        self.hash = content_hash(*(_digest(take) for takes in self._takes.values() for take in takes))

    def require(self, task_ids: Iterable[str]) -> None:
        if absent := [task_id for task_id in task_ids if task_id not in self._takes]:
            others = f" or of {len(absent) - 1} other tasks" if len(absent) > 1 else ""
            raise InputError(
                f"`{self.name}` has no recording of `{absent[0]}`{others}. "
                f"Select the recorded tasks with --ids. {suggest(absent[0], self._takes)}"
            )

    def for_task(self, task_id: str, attempt: int) -> Replay:
        """That attempt's recording. Attempts that were not recorded take turns with those that were."""
        self.require([task_id])
        takes = self._takes[task_id]
        take = next((take for take in takes if take.attempt == attempt), takes[attempt % len(takes)])
        return Replay(self.name, take.lines)


def _read(path: Path, arm: str) -> Iterator[_RecordedTrial]:
    if (path / MANIFEST).is_file():
        yield from _read_run(Run.load(path), arm)
        return
    if arm:
        raise InputError(f"{path} is not a run folder, so it has no arms. Remove `:arm={arm}`.")
    found = (file for pattern in (TRACE, "*.traj.json", "*.traj.json.gz") for file in path.rglob(pattern))
    # Archives made on macOS hold a `._` companion for each file.
    for file in sorted(file for file in found if not file.name.startswith("._")) if path.is_dir() else [path]:
        yield _read_trace(file) if file.suffix == ".jsonl" else _read_trajectory(file)


def _read_run(run: Run, wanted: str) -> Iterator[_RecordedTrial]:
    arms = [arm for arm in run.manifest.arms if not wanted or wanted in (arm.label, arm.id)]
    if len(arms) != 1:
        labels = [arm.label for arm in run.manifest.arms]
        problem = f"has no arm `{wanted}`" if wanted else f"has {len(arms)} arms"
        raise InputError(
            f"{run.path} {problem}. Write replay/{run.path}:arm=LABEL. {suggest(wanted, labels)}"
        )
    for trial in sorted(run.trials_of(arms[0]), key=lambda trial: trial.key):
        if trial.status != "infra_error" and (trace := run.trace(trial)):
            yield _RecordedTrial(trial.task_id, trial.attempt, _lines(trace))


def _read_trace(path: Path) -> _RecordedTrial:
    trace = Trace.load(path)
    if not (starts := trace.all(Start)):
        raise InputError(f"{path} does not say which task it is of. Name the whole {TRACE} of a trial.")
    return _RecordedTrial(starts[0].task_id, starts[0].attempt, _lines(trace))


def _lines(trace: Trace) -> list[_RecordedReply]:
    lines = []
    for call in trace.all(Call):
        if call.role != "summariser" and call.reply in trace.messages:
            lines.append(
                _RecordedReply(trace.messages[call.reply], call.stop or "end", call.role == "subagent")
            )
    if any(call.id is None and call.name == "bash" for line in lines for call in line.message.calls):
        return _as_tool_calls(line.message for line in lines)  # an imported trajectory
    return lines


def _read_trajectory(path: Path) -> _RecordedTrial:
    trajectory = read_trajectory(path)
    return _RecordedTrial(trajectory.task_id, None, _as_tool_calls(trajectory.messages))


def _as_tool_calls(messages: Iterable[Message]) -> list[_RecordedReply]:
    """mini-swe-agent asks again after a reply with no command, where we would stop, so those are left out."""
    lines = []
    for number, message in enumerate(filter(lambda message: message.calls, messages)):
        calls = [
            call.model_copy(update={"id": f"replayed_{number}_{index}"})
            for index, call in enumerate(message.calls)
        ]
        text = [block for block in message.blocks if isinstance(block, Text)]
        lines.append(_RecordedReply(Message(role="assistant", blocks=(*text, *calls)), "tool_use"))
    return lines


def _digest(take: _RecordedTrial) -> str:
    lines = [(line.message.model_dump_json(), line.stop) for line in take.lines]
    return content_hash(take.task_id, take.attempt, lines)
