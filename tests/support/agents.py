"""Driving the real loop in a real sandbox with a scripted model.

outcome = play(sandbox, "str_replace", call("bash", command="ls"), "Done.")
assert outcome.results[0].text == "a.py"
"""

import itertools
from dataclasses import dataclass, field

from scaffoldbench.agent.features.prompt_injection import PromptInjection
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.agent.scaffold_agent import ScaffoldAgent
from scaffoldbench.analysis.counts import count_events
from scaffoldbench.context.load import load_compactor
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.record.events import End, Note
from scaffoldbench.record.messages import Message, Reply, Text, ToolCall
from scaffoldbench.record.trace import Trace
from scaffoldbench.record.usage import Bill, Usage
from tests.support.sessions import session_with

TOKENS_PER_CALL = 110

_ids = itertools.count()


def call(tool, /, **arguments):
    return ToolCall(id=f"call_{next(_ids)}", name=tool, arguments=arguments)


def bash(command):
    return call("bash", command=command)


def reply(*parts, stop=None):
    blocks = tuple(Text(text=part) if isinstance(part, str) else part for part in parts)
    message = Message(role="assistant", blocks=blocks)
    bill = Bill(usage=Usage(input=100, output=10), cost_usd=0.001, estimated=True)
    return Reply(message=message, stop=stop or ("tool_use" if message.calls else "end"), bill=bill)


@dataclass
class Scripted:
    """Gives its replies in turn, to whichever agent asks, and then says that it is done."""

    replies: list
    name: str = "scripted"
    requests: list = field(default_factory=list)

    def complete(self, request, cancel):
        self.requests.append(request)
        said = self.replies.pop(0) if self.replies else "Done."
        return said if isinstance(said, Reply) else reply(said)


@dataclass
class Outcome:
    end: End
    trace: Trace
    ledger: Ledger

    @property
    def requests(self):
        return [exchange.request for exchange in self.trace.exchanges()]

    @property
    def results(self):
        return self.results_in("main")

    @property
    def counts(self):
        return count_events(self.trace)

    def results_in(self, span):
        return [result for message in self.trace.history(span) for result in message.results]

    def tools_at(self, index):
        return [tool.name for tool in self.requests[index].tools]

    def notes(self, kind):
        return [note for note in self.trace.all(Note) if note.kind == kind]


def play(
    sandbox,
    scaffold,
    *replies,
    model=None,
    compaction="none",
    window=None,
    plant=None,
    statement="",
    **limits,
):
    """`plant` is the gold patch to plant an instruction near."""
    scaffold = scaffold if isinstance(scaffold, Scaffold) else Scaffold.load(str(scaffold))
    injection = None if plant is None else PromptInjection(plant)
    agent = ScaffoldAgent(scaffold, load_compactor(compaction), window, injection)
    session = session_with(model or Scripted(list(replies)), **limits)
    end = agent.run(statement or "The total is wrong.", sandbox, session)
    return Outcome(end, session.trace.so_far(), session.ledger)
