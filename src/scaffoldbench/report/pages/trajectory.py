"""Prepares one trial for the viewer: its steps, patch, test output and model requests."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from scaffoldbench.errors import InputError
from scaffoldbench.formatting import encodable
from scaffoldbench.record.events import (
    MAIN_SPAN,
    BaseEvent,
    Call,
    Compaction,
    Definition,
    Start,
    ToolRun,
    Turn,
)
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT, TEST_RESULTS, TRACE, Run
from scaffoldbench.record.messages import Block, Message, Text, ToolCall, ToolResult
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
    index: int
    """Its place among all the trial's steps, those of subagents too."""

    @property
    def title(self) -> str:
        name = f"Step {self.number}" if self.number else "Initial context"
        return name if self.span == MAIN_SPAN else f"{self.span} · {name}"

    @property
    def anchor(self) -> str:
        return f"step-{self.index}"

    @property
    def page(self) -> int:
        return self.index // STEPS_PER_PAGE + 1


@dataclass(frozen=True)
class RequestView:
    """One model call, with the blocks that compaction removed or added since the previous call."""

    exchange: Exchange
    compaction: Compaction | None
    removed: Sequence[Block]
    added: Sequence[Block]


class TrajectoryView:
    """A trial's trace, grouped into steps and pages. `base` leads from the page's URL to the trial's run."""

    def __init__(self, run: Run, trial: Trial, base: str = "") -> None:
        self.run = run
        self.base = base
        self.trial = trial
        self.trace = run.trace(trial) or Trace([])
        if any(turn.message not in self.trace.messages for turn in self.trace.all(Turn)):
            raise InputError(f"{run.file(trial, TRACE)}: damaged (a message is missing). Restore the file.")
        self.calls = self.trace.all(Call)
        self._call_numbers = {id(call): number for number, call in enumerate(self.calls, 1)}

    @cached_property
    def steps(self) -> list[Step]:
        shown = (e for e in self.trace.events if not isinstance(e, Start | Definition))
        groups = groupby(shown, lambda event: (event.span, event.step))
        return [Step(*key, list(events), index) for index, (key, events) in enumerate(groups)]

    @cached_property
    def actions(self) -> list[tuple[str, ...]]:
        """For each step, what it did. What the model said beside that does not count."""
        return [
            (step.span, *(map(_action, self.calls_of(step)) if step.number else ["start"]))
            for step in self.steps
        ]

    def calls_of(self, step: Step) -> list[ToolCall]:
        """Those of its reply, or else those that were read from the reply's text."""
        asked = [call for message in self._turns(step) for call in message.calls]
        return asked or [event.call for event in step.events if isinstance(event, ToolRun)]

    def inputs_of(self, step: Step) -> list[str]:
        """What the agent was told in it: the task, or the tools' output."""
        blocks = (block for turn in self._turns(step) if turn.role == "user" for block in turn.blocks)
        return [block.text for block in blocks if isinstance(block, Text | ToolResult)]

    def step_of(self, call: Call) -> Step:
        return next(step for step in self.steps if any(event is call for event in step.events))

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

    def _turns(self, step: Step) -> list[Message]:
        return [self.trace.messages[event.message] for event in step.events if isinstance(event, Turn)]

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


def _action(call: ToolCall) -> str:
    """An outside agent's shell tool also takes a description, which the model words anew each time."""
    if call.name.lower() == "bash" and isinstance(command := call.arguments.get("command"), str):
        return command.strip()
    return json.dumps([call.name, call.arguments], sort_keys=True)


def _without(these: Sequence[Message], those: Sequence[Message]) -> list[Block]:
    """The blocks of `these` that are not in `those`, counting duplicates."""
    others = Counter(block.model_dump_json() for message in those for block in message.blocks)
    left = []
    for block in (block for message in these for block in message.blocks):
        others[key := block.model_dump_json()] -= 1
        if others[key] < 0:
            left.append(block)
    return left
