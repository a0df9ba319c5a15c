"""The one loop that every scaffold runs on."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.surroundings import Surroundings
from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.agent.toolbox import Toolbox
from scaffoldbench.context.memory import Memory
from scaffoldbench.errors import TrialEnded
from scaffoldbench.record.events import MAIN_SPAN, End, Role, ToolRun
from scaffoldbench.record.messages import Message, Reply, Text, ToolCall, ToolResult
from scaffoldbench.record.trace import TraceWriter

_FINAL_REPLIES = {"refusal": "refusal", "overflow": "context_overflow"}
_UNUSABLE_REPLIES = {
    "max_tokens": "Your reply was cut off at the output limit, so nothing in it was run. Use smaller steps.",
    "malformed": "Your reply did not follow the tools' format, so nothing in it was run. Try again.",
}
_EMPTY_REPLY = "Your reply was empty. Take the next action, or say that you have finished."


class Loop:
    def __init__(
        self,
        around: Surroundings,
        trace: TraceWriter,
        system: str,
        tool_defs: Mapping[str, ToolDef],
        features: Sequence[Feature],
    ) -> None:
        self.around = around
        self.trace = trace
        self.role: Role = "agent" if trace.span == MAIN_SPAN else "subagent"
        self.window = around.new_window(trace)
        self.workspace = replace(around.workspace, own={Memory: self.window.memory})
        self.toolbox = Toolbox(
            system, tool_defs, [feature.copy_for(self) for feature in features], self.workspace
        )
        self.history: list[Message] = []

    def run(self, task: str, max_steps: int) -> End:
        """Work until done or stopped. Only trouble that is not the agent's own is raised."""
        try:
            self._open(task)
            while self.trace.step < max_steps:
                self.trace.step += 1
                self._step()
            end = End(stop="max_steps")
        except TrialEnded as ended:
            end = End(stop=ended.stop, detail=ended.detail)
        self.toolbox.on_end()
        return end

    def _step(self) -> None:
        request = self.window.view(self.toolbox.request(self.history))
        reply = self.around.ledger.ask(self.around.model, request, self.trace, self.role)
        self.window.observe(request, reply)
        if reply.stop in _FINAL_REPLIES:
            raise TrialEnded(_FINAL_REPLIES[reply.stop])
        if reply.stop in _UNUSABLE_REPLIES:
            return self._turn_down(reply, _UNUSABLE_REPLIES[reply.stop])
        calls = self.toolbox.calls_in(reply.message)
        if not calls and not reply.message.text.strip():
            return self._turn_down(reply, _EMPTY_REPLY)
        self._add(reply.message)
        if not calls and reply.stop == "pause":
            return self._add(Message.user("Go on."))
        if answer := self.toolbox.next_user_message([self._act(call) for call in calls]):
            return self._add(answer)
        raise TrialEnded("done")

    def _act(self, call: ToolCall) -> ToolResult:
        started = time.monotonic()
        result = ToolResult.of(call, self.toolbox.run(call))
        run = ToolRun(
            call=call,
            seconds=time.monotonic() - started,
            is_error=result.is_error,
            kind=result.kind,
            path=result.path,
            details=result.details,
            offloaded=result.text,
        )
        try:
            admitted = self.window.admit(result)
            if admitted.text == result.text:
                run = run.model_copy(update={"offloaded": None})
        finally:  # a summarising gate can reach a limit, but the tool has run all the same
            self.trace.write(run)
        return self.toolbox.format_result(admitted)

    def _open(self, task: str) -> None:
        started = time.monotonic()
        self._add(self.toolbox.on_start(task))
        # Were this the trial's time, a cold index would decide scores.
        self.around.ledger.waited += time.monotonic() - started

    def _turn_down(self, reply: Reply, why: str) -> None:
        # Only its text is kept: a call that was cut short can look valid, and must be neither run nor resent.
        self._add(Message(role="assistant", blocks=(Text(text=reply.message.text.strip() or "(no reply)"),)))
        self._add(Message.user(why))

    def _add(self, message: Message) -> None:
        self.history.append(message)
        self.trace.turn(message)
