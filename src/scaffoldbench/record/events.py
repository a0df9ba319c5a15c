"""The schema of the lines of `trace.jsonl`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from scaffoldbench.record.base import Record
from scaffoldbench.record.messages import Message, ReplyStop, ResultKind, Text, ToolCall, ToolSpec
from scaffoldbench.record.usage import Bill
from scaffoldbench.record.wire import StoredRequest

MAIN_SPAN = "main"
LEFT_OUT = "left_out"
"""The kind of the note that names the files which the agent wrote and its patch does not hold."""
RESUMED = "resumed"
"""The kind of the note before the first new call of each try that goes on from an earlier one."""
IN_FLIGHT = "in_flight"
"""The kind of the note with the dollars, as `usd`, that are reserved for calls with no outcome yet."""

Role = Literal["agent", "subagent", "summariser"]


class BaseEvent(Record):
    """The fields of every event, which the trace fills in as it writes."""

    at: float = 0.0
    """Seconds since the epoch. An event that takes time is written when it ends."""
    span: str = MAIN_SPAN
    """Which agent it happened to: `main`, or a subagent such as `main/1`."""
    step: int = 0
    """That agent's step, from 1. What precedes its first request is step 0."""


class Start(BaseEvent):
    """The first event: which trial this is."""

    event: Literal["start"] = "start"
    task_id: str
    task_hash: str = ""
    arm_id: str
    attempt: int
    context_window: int | None = None
    release: str = ""
    resumed_from: str | None = None
    """The folder of the earlier try that this one goes on from."""


class PrefixStored(BaseEvent):
    """Defines the part of a request that is not messages. Calls refer to it by `id`."""

    event: Literal["prefix"] = "prefix"
    id: int
    system: tuple[Text, ...]
    tools: tuple[ToolSpec, ...]
    options: dict[str, Any]


class MessageStored(BaseEvent):
    """Defines a message, once. Turns and calls refer to it by `id`."""

    event: Literal["message"] = "message"
    id: int
    message: Message


class PartStored(BaseEvent):
    """Defines a part of an outside agent's request, once. Calls refer to it by `id`."""

    event: Literal["part"] = "part"
    id: int
    text: str
    """JSON."""


class Turn(BaseEvent):
    """A message joined the history, which compaction never alters."""

    event: Literal["turn"] = "turn"
    message: int


class Call(BaseEvent):
    """One attempt at a model call.

    Its messages are the first `keep` of the previous call with this span and role, then `add`.
    """

    event: Literal["call"] = "call"
    role: Role
    model: str
    prefix: int
    keep: int
    add: tuple[int, ...]
    bill: Bill
    seconds: float = 0.0
    reply: int | None = None
    stop: ReplyStop | None = None
    context_tokens: int | None = None
    error: str | None = None
    """Why this attempt gave no reply."""
    failure: str | None = None
    """The kind of that error, such as `outage` or `rejected`."""
    unconfirmed_usd: float = 0.0
    """The most that it may have cost beyond `bill`, if the provider's own count never arrived."""
    shared: bool = False
    """Charged to this trial, but paid for by another arm's, or by an earlier try."""
    wire: StoredRequest | None = None
    """The request as an outside agent sent it."""
    details: dict[str, Any] = Field(default_factory=dict)


class ToolRun(BaseEvent):
    """A tool ran. What the model saw of it is in the next turn."""

    event: Literal["tool"] = "tool"
    call: ToolCall
    seconds: float = 0.0
    is_error: bool = False
    kind: ResultKind = "other"
    path: str | None = None
    details: dict[str, Any] = Field(default_factory=dict)
    offloaded: str | None = None
    """The whole output, where the output filter let only a part through."""


class Compaction(BaseEvent):
    """The view sent at this step is not the last one plus the new turns. Its token counts are estimates."""

    event: Literal["compaction"] = "compaction"
    strategy: str
    tokens_before: int
    tokens_after: int
    thinking_dropped: int = 0
    forced: bool | None = None
    """Whether the window made the strategy go past its settings. `None` where that is not known."""
    details: dict[str, Any] = Field(default_factory=dict)


class Note(BaseEvent):
    """Anything else worth counting: an alert, a rule violation, a skill that was loaded."""

    event: Literal["note"] = "note"
    kind: str
    details: dict[str, Any] = Field(default_factory=dict)


class End(BaseEvent):
    """Why an agent stopped."""

    event: Literal["end"] = "end"
    stop: str
    detail: str = ""
    seconds: float = 0.0
    """The agent's own time: waiting on a rate limit or an outage is left out."""


class Repriced(BaseEvent):
    """The calls were priced again. `Trace.load` applies this to them."""

    event: Literal["repriced"] = "repriced"
    calls: tuple[tuple[str, float | None], ...]
    """The model's name with its new price, and the cost, for each call in order."""


Definition = PrefixStored | MessageStored | PartStored
"""An event that only defines something for later ones to refer to."""

Event = Annotated[
    Start | Definition | Turn | Call | ToolRun | Compaction | Note | End | Repriced,
    Field(discriminator="event"),
]
