"""The model `replay/PATH`, which repeats a recorded model's replies while the tools run for real."""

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
    replies: Sequence[_RecordedReply]


_FINAL_REPLY = _RecordedReply(
    Message(role="assistant", blocks=(Text(text="The recording ends here."),)), "end"
)


@dataclass
class ReplayModel:
    """A model that returns one recorded trial's replies in order."""

    name: str
    replies: Sequence[_RecordedReply]
    position: int = 0
    builtin = True

    def complete(self, request: Request, cancel: Event) -> Reply:
        reply = self._next_reply()
        self.position += 1
        offered = {tool.name for tool in request.tools}
        if not reply.by_subagent and any(call.name not in offered for call in reply.message.calls):
            # This scaffold cannot start the recorded subagent, so skip the subagent's replies.
            while self._next_reply().by_subagent:
                self.position += 1
        usage = Usage(input=request_tokens(request), output=message_tokens(reply.message))
        return Reply(
            message=reply.message, stop=reply.stop, bill=Bill(usage=usage, cost_usd=0.0, estimated=True)
        )

    def _next_reply(self) -> _RecordedReply:
        return self.replies[self.position] if self.position < len(self.replies) else _FINAL_REPLY


class Recording:
    """The recorded trials to replay, by task.

    `path` is a run folder (`PATH:arm=LABEL` if it has several arms), a trace, a mini-swe-agent trajectory, or
    a folder of traces and trajectories.
    """

    def __init__(self, path: Path) -> None:
        self.name = f"replay/{path}"
        location, _, arm = str(path).partition(":arm=")
        self._trials: defaultdict[str, list[_RecordedTrial]] = defaultdict(list)
        for trial in _read(Path(expand_home(location)), arm):
            self._trials[trial.task_id].append(trial)
        if not self._trials:
            raise InputError(
                f"{location} holds nothing to replay. Name a run folder, a {TRACE}, "
                "a mini-swe-agent .traj.json file, or a folder of those."
            )
        self.hash = content_hash(*(_digest(trial) for trials in self._trials.values() for trial in trials))

    def require(self, task_ids: Iterable[str]) -> None:
        if absent := [task_id for task_id in task_ids if task_id not in self._trials]:
            others = f" or of {len(absent) - 1} other tasks" if len(absent) > 1 else ""
            raise InputError(
                f"`{self.name}` has no recording of `{absent[0]}`{others}. "
                f"Select the recorded tasks with --ids. {suggest(absent[0], self._trials)}"
            )

    def for_task(self, task_id: str, attempt: int) -> ReplayModel:
        """The model for one attempt. An attempt that was not recorded reuses recorded ones in rotation."""
        self.require([task_id])
        trials = self._trials[task_id]
        trial = next((trial for trial in trials if trial.attempt == attempt), trials[attempt % len(trials)])
        return ReplayModel(self.name, trial.replies)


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
        if (trial.status != "infra_error" or trial.is_finished) and (trace := run.trace(trial)):
            yield _RecordedTrial(trial.task_id, trial.attempt, _replies(trace))


def _read_trace(path: Path) -> _RecordedTrial:
    trace = Trace.load(path)
    if not (starts := trace.all(Start)):
        raise InputError(f"{path} does not name its task. Give the complete {TRACE} of a trial.")
    return _RecordedTrial(starts[0].task_id, starts[0].attempt, _replies(trace))


def _replies(trace: Trace) -> list[_RecordedReply]:
    replies = []
    for call in trace.all(Call):
        if call.role != "summariser" and call.reply in trace.messages:
            replies.append(
                _RecordedReply(trace.messages[call.reply], call.stop or "end", call.role == "subagent")
            )
    if any(call.id is None and call.name == "bash" for reply in replies for call in reply.message.calls):
        return _as_tool_calls(reply.message for reply in replies)  # an imported trajectory
    return replies


def _read_trajectory(path: Path) -> _RecordedTrial:
    trajectory = read_trajectory(path)
    return _RecordedTrial(trajectory.task_id, None, _as_tool_calls(trajectory.messages))


def _as_tool_calls(messages: Iterable[Message]) -> list[_RecordedReply]:
    """Replies as tool calls. Those with no command are dropped: they would end a trial on our loop."""
    replies = []
    for number, message in enumerate(filter(lambda message: message.calls, messages)):
        calls = [
            call.model_copy(update={"id": f"replayed_{number}_{index}"})
            for index, call in enumerate(message.calls)
        ]
        text = [block for block in message.blocks if isinstance(block, Text)]
        replies.append(_RecordedReply(Message(role="assistant", blocks=(*text, *calls)), "tool_use"))
    return replies


def _digest(trial: _RecordedTrial) -> str:
    replies = [(reply.message.model_dump_json(), reply.stop) for reply in trial.replies]
    return content_hash(trial.task_id, trial.attempt, replies)
