"""Writing a trial's trace, and rebuilding every request from it."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import compress, count
from math import fsum
from operator import is_not
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from pydantic import TypeAdapter

from scaffoldbench.errors import FatalInfraError
from scaffoldbench.files import content_hash
from scaffoldbench.record.events import (
    MAIN_SPAN,
    BaseEvent,
    Call,
    Definition,
    End,
    Event,
    MessageStored,
    Note,
    PartStored,
    PrefixStored,
    Repriced,
    Role,
    Turn,
)
from scaffoldbench.record.journal import Journal, read_journal, unwritable
from scaffoldbench.record.messages import Message, Reply, Request
from scaffoldbench.record.unrecorded import Unrecorded, bill_only
from scaffoldbench.record.usage import Bill
from scaffoldbench.record.wire import StoredRequest, WireRequest

E = TypeVar("E", bound=BaseEvent)


@dataclass
class _Stored:
    """What all the spans of a trace have written so far."""

    path: Path | None
    journal: Journal | None
    events: list[BaseEvent] = field(default_factory=list)
    written: int = 0
    """How many of the events are on disk."""
    reserved: list[float] = field(default_factory=list)
    """Dollars, for each call in flight."""
    message_ids: dict[str, int] = field(default_factory=dict)
    part_ids: dict[bytes, int] = field(default_factory=dict)
    prefixes: list[tuple[object, ...]] = field(default_factory=list)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def flush(self, *, sync: bool) -> None:
        """After a failure the next flush writes the same events again, so the file never has a gap."""
        if self.journal:
            self.journal.append(*self.events[self.written :], sync=sync)
            self.written = len(self.events)

    def unrecorded(self) -> Unrecorded:
        lost = {}
        if any(isinstance(event, Call) for event in self.events[self.written :]):
            calls = [(index, event) for index, event in enumerate(self.events) if isinstance(event, Call)]
            lost = {n: bill_only(call) for n, (index, call) in enumerate(calls) if index >= self.written}
        return Unrecorded(reserved_usd=fsum(self.reserved), calls=lost)

    def save_unrecorded(self) -> None:
        if self.journal:
            try:
                self.unrecorded().save(self.journal.path, len(self.reserved))
            except OSError as error:
                raise unwritable(self.journal.path, error) from error


class TraceWriter:
    """Writes one agent's events to the trace, from any thread. With no path, they are kept in memory only."""

    def __init__(self, path: Path | None = None, *, deferred: bool = False) -> None:
        self.span = MAIN_SPAN
        self.step = 0
        self._stored = _Stored(path, Journal(path) if path and not deferred else None)
        self._last_sent: dict[Role, Sequence[Message]] = {}
        self._children = 0

    @property
    def role(self) -> Role:
        return "agent" if self.span == MAIN_SPAN else "subagent"

    def child(self) -> "TraceWriter":
        """A writer for a subagent, on the same file."""
        child = TraceWriter()
        with self._stored.lock:
            self._children += 1
            child.span = f"{self.span}/{self._children}"
        child._stored = self._stored
        return child

    def write(self, event: BaseEvent) -> None:
        with self._stored.lock:
            event = event.model_copy(update={"at": time.time(), "span": self.span, "step": self.step})
            self._stored.events.append(event)
            # A definition goes to the disk in one write with the event that uses it, which always follows.
            if not isinstance(event, Definition):
                # What was paid for must outlive even a power cut.
                self._stored.flush(sync=isinstance(event, Call | End))

    @property
    def is_committed(self) -> bool:
        return self._stored.journal is not None

    def commit(self) -> None:
        """Write a deferred trace to its file, and every later event as it comes."""
        stored = self._stored
        with stored.lock:
            if stored.path and not stored.journal:
                stored.journal = Journal(stored.path)
                stored.flush(sync=True)

    @contextmanager
    def in_flight(self, reserved_usd: float) -> Iterator[None]:
        """Make a call and record it inside this. Neither a kill nor a full disk then hides its cost."""
        stored = self._stored
        try:
            with stored.lock:
                stored.reserved.append(reserved_usd)
                stored.flush(sync=False)  # no call is made for a trace that cannot be written
                stored.save_unrecorded()
            yield
        finally:
            with stored.lock, suppress(FatalInfraError):  # then its reservation stays
                stored.reserved.remove(reserved_usd)
                stored.save_unrecorded()

    def note(self, kind: str, **details: Any) -> None:
        self.write(Note(kind=kind, details=details))

    def turn(self, message: Message) -> None:
        with self._stored.lock:
            self.write(Turn(message=self._message_id(message)))

    def call(
        self,
        role: Role,
        model: str,
        request: Request,
        outcome: Reply | Bill,
        *,
        seconds: float = 0.0,
        error: str | None = None,
        failure: str | None = None,
        unconfirmed_usd: float = 0.0,
        shared: bool = False,
    ) -> None:
        """Record one attempt: its reply, or the bill of one that failed with `error`."""
        reply = outcome if isinstance(outcome, Reply) else None
        # A call is stored as a change to the last one, so nothing may come between the two.
        with self._stored.lock:
            keep = common_prefix(self._last_sent.get(role, ()), request.messages)
            self._last_sent[role] = request.messages
            call = Call(
                role=role,
                model=model,
                prefix=self._prefix_id(request),
                keep=keep,
                add=tuple(map(self._message_id, request.messages[keep:])),
                bill=outcome.bill if isinstance(outcome, Reply) else outcome,
                seconds=seconds,
                reply=self._message_id(reply.message) if reply else None,
                stop=reply.stop if reply else None,
                context_tokens=reply.context_tokens if reply else None,
                details=reply.details if reply else {},
                error=error,
                failure=failure,
                unconfirmed_usd=unconfirmed_usd,
                shared=shared,
                wire=StoredRequest.of(request.wire, self._part_id) if request.wire else None,
            )
            self.write(call)

    @property
    def events_written(self) -> int:
        return len(self._stored.events)

    def so_far(self, since: int = 0) -> "Trace":
        return Trace(self._stored.events[since:])

    def close(self) -> None:
        with self._stored.lock:
            if journal := self._stored.journal:
                journal.close()
                if self._stored.unrecorded() == Unrecorded():
                    Unrecorded.remove(journal.path)

    def _message_id(self, message: Message) -> int:
        ids = self._stored.message_ids
        key = content_hash(message.model_dump_json().encode())
        if key not in ids:
            ids[key] = len(ids)
            self.write(MessageStored(id=ids[key], message=message))
        return ids[key]

    def _part_id(self, part: bytes) -> int:
        ids = self._stored.part_ids
        if part not in ids:
            ids[part] = len(ids)
            self.write(PartStored(id=ids[part], text=part.decode()))
        return ids[part]

    def _prefix_id(self, request: Request) -> int:
        known = self._stored.prefixes
        prefix = (request.system, request.tools, request.options)
        if prefix not in known:
            self.write(
                PrefixStored(
                    id=len(known), system=request.system, tools=request.tools, options=request.options
                )
            )
            known.append(prefix)
        return known.index(prefix)


@dataclass(frozen=True)
class Exchange:
    """A call, with the request exactly as it was sent."""

    call: Call
    request: Request
    reply: Message | None


@dataclass(frozen=True)
class Trace:
    """A trial's events, as read back."""

    events: Sequence[BaseEvent]

    @classmethod
    def load(cls, path: Path) -> Self:
        unrecorded = Unrecorded.beside(path)
        events: list[BaseEvent] = read_journal(path, _event_adapter().validator.validate_json)
        stored = cls(events if unrecorded == Unrecorded() else unrecorded.added_to(events))
        prices = stored.all(Repriced)
        return stored.with_prices(prices[-1]) if prices else stored

    def with_prices(self, prices: Repriced) -> Self:
        """The trace with each call's model and cost as `prices` has them."""
        remaining = iter(prices.calls)

        def repriced(call: Call) -> Call:
            model, cost = next(remaining, (call.model, call.bill.cost_usd))
            bill = call.bill.model_copy(update={"cost_usd": cost})
            return call.model_copy(update={"model": model, "bill": bill})

        events = (event for event in self.events if not isinstance(event, Repriced))
        return type(self)([repriced(event) if isinstance(event, Call) else event for event in events])

    def all(self, kind: type[E]) -> list[E]:
        types = [each for each in self._by_type if issubclass(each, kind)]
        if len(types) > 1:
            return [event for event in self.events if isinstance(event, kind)]
        return cast(list[E], self._by_type[types[0]].copy()) if types else []

    @cached_property
    def _by_type(self) -> dict[type, list[BaseEvent]]:
        found = defaultdict(list)
        for event in self.events:
            found[type(event)].append(event)
        return found

    def history(self, span: str = MAIN_SPAN) -> list[Message]:
        """An agent's whole conversation, as it was before any compaction."""
        return [self.messages[turn.message] for turn in self.all(Turn) if turn.span == span]

    def exchanges(self) -> Iterator[Exchange]:
        """Every attempt at a call, in order. Equal messages are the same object throughout."""
        prefixes = {
            each.id: Request(system=each.system, tools=each.tools, messages=(), options=each.options)
            for each in self.all(PrefixStored)
        }
        last_sent: dict[tuple[str, Role], tuple[Message, ...]] = {}
        for call in self.all(Call):
            sender, added = (call.span, call.role), tuple(map(self.messages.__getitem__, call.add))
            messages = last_sent[sender] = last_sent.get(sender, ())[: call.keep] + added
            request = prefixes[call.prefix].model_copy(update={"messages": messages})
            yield Exchange(call, request, None if call.reply is None else self.messages[call.reply])

    def wire_request(self, call: Call) -> WireRequest | None:
        """The HTTP request of a call that an outside agent made."""
        parts = {part.id: part.text for part in self.all(PartStored)}
        return call.wire.rebuilt(parts) if call.wire else None

    @cached_property
    def messages(self) -> dict[int, Message]:
        return {stored.id: stored.message for stored in self.all(MessageStored)}


def common_prefix(earlier: Sequence[object], later: Sequence[object]) -> int:
    """How many items, such as the messages of two requests, they begin with in common."""
    if later[: len(earlier)] == earlier:
        return len(earlier)
    for index in compress(count(), map(is_not, earlier, later)):
        if earlier[index] != later[index]:
            return index
    return min(len(earlier), len(later))


def parse_event(line: bytes) -> Event:
    return _event_adapter().validate_json(line)


@cache
def _event_adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)
