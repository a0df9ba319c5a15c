"""A real Window and ledger with no sandbox and no server. The test says what each turn holds."""

import json

from scaffoldbench.context.load import load_compactor
from scaffoldbench.context.output_filter import OutputSettings
from scaffoldbench.context.text import as_text
from scaffoldbench.context.window import Window
from scaffoldbench.record.events import Compaction, Note
from scaffoldbench.record.messages import (
    Message,
    Reply,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from scaffoldbench.record.usage import Bill, Usage
from tests.support.sessions import session_with
from tests.support.standin import count_tokens

TASK = "Fix the total."
NOTES = json.dumps({"goal": "Fix the total.", "done": ["Looked around."]})


def did(text, tool="bash", arguments=None, *, written=False, **fields):
    """An action and its result. A `written` one is in the reply's text, as SEARCH/REPLACE blocks are."""
    return tool, arguments or {"command": "./work"}, written, {"text": text, "kind": "command", **fields}


def lines(count, word="line"):
    return "\n".join(f"{word} number {number} of the output" for number in range(count))


def size(request):
    """By the stand-in's tokeniser, which the Window knows only through the counts that it is given."""
    blocks = [*request.system, *(block for message in request.messages for block in message.blocks)]
    return sum(3 + count_tokens(b.text if isinstance(b, Thinking) else as_text(b)) for b in blocks)


class Session:
    """It is its own model: as the summariser it gives `answer`."""

    name = "test/model"

    def __init__(
        self, compaction="none", window=None, *, answer=NOTES, tools=("bash",), builtin=False, **gate
    ):
        self.answer, self.builtin = answer, builtin
        self.system = (Text(text="Take care."),)
        self.tools = tuple(ToolSpec(name=name, description=name, parameters={}) for name in tools)
        self.calls = session_with(self, max_tokens=10**9, max_cost_usd=1e6)
        self.trace, self.ledger = self.calls.trace, self.calls.ledger
        compactor = load_compactor(compaction).new()
        self.window = Window(compactor, OutputSettings(**gate), window, self.calls)
        self.history = [Message.user(TASK)]
        self.trace.turn(self.history[0])
        self.views, self.summary_requests = [], []
        self._next = None

    def complete(self, request, cancel):
        if not request.tools:
            self.summary_requests.append(request)
        message = self._next if request.tools else Message(role="assistant", blocks=(Text(text=self.answer),))
        usage = Usage(input=size(request), output=size(Request(messages=(message,))))
        return Reply(message=message, bill=Bill(usage=usage, cost_usd=0.01))

    def view(self):
        self.trace.step += 1
        whole = Request.model_construct(
            system=self.system, tools=self.tools, messages=tuple(self.history), options={}
        )
        self.views.append(self.window.view(whole))
        return self.views[-1]

    def step(self, *actions, thinking=None, say="Next."):
        view = self.view()
        step = self.trace.step
        calls = [
            ToolCall(id=None if written else f"call_{step}_{number}", name=tool, arguments=arguments)
            for number, (tool, arguments, written, _) in enumerate(actions)
        ]
        signed = [Thinking(text=thinking, wire={"type": "thinking", "step": step})] if thinking else []
        self._next = Message(role="assistant", blocks=(*signed, Text(text=say), *(c for c in calls if c.id)))
        self.window.observe(view, self.calls.ask(view))
        results = [
            self.window.filter_result(ToolResult(call_id=call.id, tool=call.name, **action[3]))
            for call, action in zip(calls, actions, strict=True)
        ]
        results.sort(key=lambda result: result.call_id is not None)
        self.history += [self._next, Message(role="user", blocks=tuple(results) or (Text(text="Go on."),))]
        for message in self.history[-2:]:
            self.trace.turn(message)
        return results

    def steps(self, count, *actions, **options):
        for _ in range(count):
            self.step(*actions, **options)
        return self

    @property
    def compactions(self):
        return self.trace.so_far().all(Compaction)

    def notes(self, kind):
        return [note for note in self.trace.so_far().all(Note) if note.kind == kind]

    def assert_valid(self):
        for view in self.views:
            roles = [message.role for message in view.messages]
            assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
            for before, message in zip((None, *view.messages[1::2]), view.messages[::2], strict=True):
                asked = sorted(call.id for call in before.calls) if before else []
                assert sorted(block.call_id for block in message.blocks[: len(asked)]) == asked
                assert sum(result.call_id is not None for result in message.results) == len(asked)
            assert all(message.blocks for message in view.messages)
            assert all(b.text.strip() for m in view.messages for b in m.blocks if isinstance(b, Text))
            # A thought is good only after the very request that it answered.
            for index, message in enumerate(view.messages):
                for thought in (block for block in message.blocks if isinstance(block, Thinking)):
                    answered = self.views[thought.wire["step"] - 1]
                    assert (answered.system, answered.tools) == (view.system, view.tools)
                    assert answered.messages == view.messages[:index]


def results_in(view):
    return [result.text for message in view.messages for result in message.results]
