"""The one loop that every scaffold runs on."""

import time
from dataclasses import dataclass, field

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.context.window import Window
from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model
from scaffoldbench.record.events import End, Role, ToolRun
from scaffoldbench.record.messages import Message, Reply, Request, ToolCall, ToolResult
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.tools.protocol import Workspace

_FINAL_REPLIES = {"refusal": "refusal", "overflow": "context_overflow"}
_UNUSABLE_REPLIES = {
    "max_tokens": "Your reply was cut off at the output limit, so nothing in it was run. Use smaller steps.",
    "malformed": "Your reply did not follow the tools' format, so nothing in it was run. Try again.",
}
_EMPTY_REPLY = "Your reply was empty. Take the next action, or say that you have finished."


@dataclass
class Agent:
    scaffold: Scaffold
    model: Model
    workspace: Workspace
    window: Window
    ledger: Ledger
    trace: TraceWriter
    max_steps: int
    role: Role = "agent"
    history: list[Message] = field(default_factory=list)

    def run(self) -> End:
        """Work until done or stopped. Only trouble that is not the agent's own is raised."""
        try:
            self._add(self.scaffold.opening(self.workspace))
            while self.trace.step < self.max_steps:
                self.trace.step += 1
                self._step()
            return End(stop="max_steps")
        except TrialEnded as ended:
            return End(stop=ended.stop, detail=ended.detail)

    def _step(self) -> None:
        whole = Request.model_construct(
            system=self.scaffold.system, tools=self.scaffold.specs, messages=tuple(self.history), options={}
        )
        request = self.window.view(whole)
        reply = self.ledger.ask(self.model, request, self.trace, self.role)
        self.window.observe(request, reply)
        if reply.stop in _FINAL_REPLIES:
            raise TrialEnded(_FINAL_REPLIES[reply.stop])
        if reply.stop in _UNUSABLE_REPLIES:
            self._turn_down(reply, _UNUSABLE_REPLIES[reply.stop])
            return
        calls = self.scaffold.calls_in(reply.message)
        if not calls and not reply.message.text.strip():
            self._turn_down(reply, _EMPTY_REPLY)
            return
        self._add(reply.message)
        if calls:
            self._add(Message(role="user", blocks=tuple(map(self._act, calls))))
        elif reply.stop == "pause":
            self._add(Message.user("Go on."))
        else:
            raise TrialEnded("done")

    def _act(self, call: ToolCall) -> ToolResult:
        started = time.monotonic()
        result = ToolResult.of(call, self.scaffold.run(call, self.workspace))
        admitted = self.window.admit(result)
        self.trace.write(
            ToolRun(
                call=call,
                seconds=time.monotonic() - started,
                is_error=result.is_error,
                kind=result.kind,
                path=result.path,
                details=result.details,
                offloaded=None if admitted.text == result.text else result.text,
            )
        )
        return admitted

    def _turn_down(self, reply: Reply, why: str) -> None:
        # Only its text is kept: a call that was cut short can look valid, and must be neither run nor resent.
        self._add(
            Message(role="assistant", blocks=Message.user(reply.message.text.strip() or "(no reply)").blocks)
        )
        self._add(Message.user(why))

    def _add(self, message: Message) -> None:
        self.history.append(message)
        self.trace.turn(message)
