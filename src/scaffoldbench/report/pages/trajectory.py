"""Prepares one trial for the viewer: its steps, patch, test output and model requests."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from scaffoldbench.formatting import encodable
from scaffoldbench.record.events import BaseEvent, Call, Compaction, Definition, Start, Turn
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, TEST_RESULTS, Run
from scaffoldbench.record.messages import Block, Message
from scaffoldbench.record.trace import Exchange, Trace
from scaffoldbench.record.trial import Trial

STEPS_PER_PAGE = 100
MAX_SHOWN_BYTES = 400_000


@dataclass(frozen=True)
class Step:
    """The events of one step of an agent or subagent."""

    span: str
    number: int
    events: Sequence[BaseEvent]


@dataclass(frozen=True)
class RequestView:
    """One model call, with the blocks that compaction removed or added since the previous call."""

    exchange: Exchange
    compaction: Compaction | None
    removed: Sequence[Block]
    added: Sequence[Block]


class TrajectoryView:
    """A trial's trace, grouped into steps and pages."""

    def __init__(self, run: Run, trial: Trial) -> None:
        self.run = run
        self.trial = trial
        self.trace = run.trace(trial) or Trace([])
        self.calls = self.trace.all(Call)
        self._call_numbers = {id(call): number for number, call in enumerate(self.calls, 1)}

    @cached_property
    def steps(self) -> list[Step]:
        shown = (e for e in self.trace.events if not isinstance(e, Start | Definition))
        return [Step(*key, list(events)) for key, events in groupby(shown, lambda e: (e.span, e.step))]

    @property
    def pages(self) -> int:
        return max(1, -(-len(self.steps) // STEPS_PER_PAGE))

    def page(self, number: int) -> list[Step]:
        return self.steps[(number - 1) * STEPS_PER_PAGE : number * STEPS_PER_PAGE]

    def number_of(self, call: Call) -> int:
        return self._call_numbers[id(call)]

    @property
    def patch(self) -> str | None:
        return self._text(PATCH)

    @property
    def test_output(self) -> str | None:
        return self._text(TEST_OUTPUT)

    @cached_property
    def failed_tests(self) -> str:
        """A line for each, with its status."""
        if self.trial.resolved or not (path := self.run.file(self.trial, TEST_RESULTS)):
            return ""
        try:
            results = dict(json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError):
            return f"{TEST_RESULTS} cannot be read."
        lines = (f"{status!s:<8} {test}" for test, status in results.items() if status != "passed")
        return encodable("\n".join(lines)[:MAX_SHOWN_BYTES])

    def request_view(self, number: int) -> RequestView:
        """Rebuild call `number` (from 1), and diff it against the previous request plus the new turns."""
        call = self.calls[number - 1]
        exchanges = self.trace.exchanges()
        expected: list[Message] = []
        compaction = None
        for event in self.trace.events:
            exchange = next(exchanges) if isinstance(event, Call) else None
            if exchange and event is call:
                break
            if event.span != call.span:
                continue
            if exchange and exchange.call.role == call.role:
                expected, compaction = list(exchange.request.messages), None
            elif isinstance(event, Turn):
                expected.append(self.trace.messages[event.message])
            elif isinstance(event, Compaction):
                compaction = event
        assert exchange
        if call.role == "summariser":  # its request is not built from the history
            return RequestView(exchange, None, (), ())
        actual = exchange.request.messages
        return RequestView(exchange, compaction, _without(expected, actual), _without(actual, expected))

    def _text(self, name: str) -> str | None:
        if (path := self.run.file(self.trial, name)) is None:
            return None
        size, half = path.stat().st_size, MAX_SHOWN_BYTES // 2
        with path.open("rb") as file:
            data = file.read(MAX_SHOWN_BYTES)
            if size > MAX_SHOWN_BYTES:
                file.seek(size - half)
                gap = f"\n[{size - 2 * half:,} bytes are left out here. They are in {name}.]\n"
                data = data[:half] + gap.encode() + file.read()
        return data.decode(errors="replace")


def _without(these: Sequence[Message], those: Sequence[Message]) -> list[Block]:
    """The blocks of `these` that are not in `those`, counting duplicates."""
    others = Counter(block.model_dump_json() for message in those for block in message.blocks)
    left = []
    for block in (block for message in these for block in message.blocks):
        others[key := block.model_dump_json()] -= 1
        if others[key] < 0:
            left.append(block)
    return left
