"""What a trial is doing, read from its trace while that is being written."""

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from scaffoldbench.record.events import MAIN_SPAN, BaseEvent, Call, End, MessageStored, Start, ToolRun, Turn
from scaffoldbench.record.folder import TRACE
from scaffoldbench.record.messages import Message, ToolCall
from scaffoldbench.record.trace import parse_event
from scaffoldbench.record.usage import total_cost

_MAX_ACTION_CHARS = 200


@dataclass(frozen=True)
class Activity:
    """A trial so far."""

    step: int = 0
    """The main agent's."""
    cost_usd: float | None = 0.0
    spent_usd: float | None = 0.0
    """The two are as in a trial's line."""
    action: str = ""
    """The last tool call, reply or error, on one line."""
    waiting_for: str = "its sandbox"
    started_at: float | None = None
    last_event_at: float | None = None

    @property
    def doing(self) -> str:
        return self.action or f"waiting for {self.waiting_for}"


class TraceFollower:
    """Reads only what was appended to a trial's trace since the last time. Thread-safe."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._offset = 0
        self._activity = Activity()
        self._actions: dict[int, tuple[str, bool]] = {}
        """By the id of a reply: its action, and whether a tool runs it."""
        self._lock = threading.Lock()

    def read(self) -> Activity:
        with self._lock:
            with suppress(OSError), (self.folder / TRACE).open("rb") as trace:
                trace.seek(self._offset)
                *lines, _unfinished = trace.read().split(b"\n")
                for line in lines:
                    self._offset += len(line) + 1
                    with suppress(ValidationError):  # reports name the damage, and a display goes on
                        self._activity = self._after(parse_event(line))
            return self._activity

    def _after(self, event: BaseEvent) -> Activity:
        now, is_main = self._activity, event.span == MAIN_SPAN
        action, waiting_for, cost, spent = now.action, now.waiting_for, now.cost_usd, now.spent_usd
        who = "" if is_main else "subagent: "
        match event:
            case Start():
                return Activity(waiting_for="the model", started_at=event.at, last_event_at=event.at)
            case MessageStored(message=Message(role="assistant") as reply):
                said = describe_call(reply.calls[-1]) if reply.calls else one_line(f"said: {reply.text}")
                self._actions[event.id] = said, bool(reply.calls)
                return now
            case Call():
                cost = cost if event.error else total_cost((cost, event.bill.cost_usd))
                spent = spent if event.shared else total_cost((spent, event.bill.cost_usd))
                if event.error:
                    action, waiting_for = one_line(f"{who}the call failed: {event.error}"), "the model"
                elif event.role != "summariser" and event.reply in self._actions:
                    said, runs_tool = self._actions[event.reply]
                    action, waiting_for = who + said, "a tool" if runs_tool else "the agent"
            case ToolRun():
                action = who + describe_call(event.call)
            case Turn() if event.message not in self._actions:
                waiting_for = "the model"
            case End() if is_main:
                action, waiting_for = f"stopped: {event.stop}", "its verdict"
        return replace(
            now,
            step=max(now.step, event.step * is_main),
            cost_usd=cost,
            spent_usd=spent,
            action=action,
            waiting_for=waiting_for,
            last_event_at=event.at,
        )


def describe_call(call: ToolCall) -> str:
    """The tool and the start of its arguments, on one line."""
    values = (str(value)[:_MAX_ACTION_CHARS] for value in call.arguments.values())
    return one_line(f"{call.name}: {' '.join(values)}")


def one_line(text: str, most: int = _MAX_ACTION_CHARS) -> str:
    line = " ".join(text[: 4 * most].split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
