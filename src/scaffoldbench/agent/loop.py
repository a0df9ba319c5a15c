"""The one loop that every scaffold runs on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from scaffoldbench import clock
from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.agent.toolbox import Toolbox
from scaffoldbench.context.memory import Memory
from scaffoldbench.context.window import Window
from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.protocol import ModelSession
from scaffoldbench.record.events import End, ToolRun
from scaffoldbench.record.messages import Message, Reply, Text, Thinking, ToolCall, ToolResult
from scaffoldbench.tools.protocol import Workspace

_FINAL_REPLIES = {"refusal": "refusal", "overflow": "context_overflow"}
_UNUSABLE_REPLIES = {
    "max_tokens": (
        "Your reply was cut off at the output limit, after about {tokens:,} tokens, so nothing in it was "
        "run. Use smaller steps."
    ),
    "malformed": "Your reply did not follow the tools' format, so nothing in it was run. Try again.",
}
_EMPTY_REPLY = "Your reply was empty. Take the next action, or say that you have finished."


class Loop:
    """One agent's conversation: ask the model, run its tool calls, and repeat."""

    def __init__(
        self,
        session: ModelSession,
        workspace: Workspace,
        new_window: Callable[[ModelSession], Window],
        system: str,
        tool_defs: Mapping[str, ToolDef],
        features: Sequence[Feature],
    ) -> None:
        self.session = session
        self.trace = session.trace
        self.window = new_window(session)
        # Each agent has its own memory, and shares the rest of the workspace with its subagents.
        self.workspace = replace(workspace, own={Memory: self.window.memory})
        own_features = [feature.copy_for(self) for feature in features]
        self.toolbox = Toolbox(system, tool_defs, own_features, self.workspace, self.window.output)
        self.tool_defs = self.toolbox.tool_defs
        self.history: list[Message] = []
        self._new_window = new_window

    def run(self, task: str, max_steps: int) -> End:
        """Work until done or stopped. Only infrastructure faults are raised."""
        try:
            with self.session.off_the_clock():  # or building an index could use up the time limit
                self._add(self.toolbox.on_start(task))
            while self.trace.step < max_steps:
                self.trace.step += 1
                self._step()
            end = End(stop="max_steps")
        except TrialEnded as ended:
            end = End(stop=ended.stop, detail=ended.detail)
        self.toolbox.on_end()
        return end

    def subagent(self, system: str, tool_defs: Mapping[str, ToolDef], features: Sequence[Feature]) -> "Loop":
        """A loop with an empty history, in the same sandbox and under the same limits."""
        inherited = [feature for feature in self.toolbox.features if feature.reaches_subagents]
        session = self.session.child()
        return Loop(session, self.workspace, self._new_window, system, tool_defs, [*inherited, *features])

    def _step(self) -> None:
        request = self.window.view(self.toolbox.request(self.history))
        reply = self.window.ask(request)
        if reply.stop in _FINAL_REPLIES:
            raise TrialEnded(_FINAL_REPLIES[reply.stop])
        if reply.stop in _UNUSABLE_REPLIES:
            return self._reject(reply, _UNUSABLE_REPLIES[reply.stop].format(tokens=reply.bill.usage.output))
        calls = self.toolbox.calls_in(reply.message, request.tools)
        if not calls and not reply.message.text.strip():
            return self._reject(reply, _EMPTY_REPLY)
        self._add(reply.message)
        if not calls and reply.stop == "pause":
            return self._add(Message.user("Go on."))
        if answer := self.toolbox.next_user_message([self._act(call) for call in calls]):
            return self._add(answer)
        raise TrialEnded("done")

    def _act(self, call: ToolCall) -> ToolResult:
        started = clock.now()
        result = ToolResult.of(call, self.toolbox.run(call))
        run = ToolRun(
            call=call,
            seconds=clock.now() - started,
            is_error=result.is_error,
            kind=result.kind,
            path=result.path,
            details=result.details,
            offloaded=result.text,
        )
        try:
            filtered = self.window.filter_result(result)
            if filtered.text == result.text:  # the next turn stores it whole, so the event need not
                run = run.model_copy(update={"offloaded": None})
        finally:  # summarising the output can reach a limit, but the tool has still run
            self.trace.write(run)
        return self.toolbox.format_result(filtered)

    def _reject(self, reply: Reply, why: str) -> None:
        # Its calls are not kept: one that was cut short can look valid, and must be neither run nor resent.
        required = (b for b in reply.message.blocks if isinstance(b, Thinking) and b.rule == "required")
        text = Text(text=reply.message.text.strip() or "(no reply)")
        self._add(Message(role="assistant", blocks=(*required, text)))
        self._add(Message.user(why))

    def _add(self, message: Message) -> None:
        self.history.append(message)
        self.trace.turn(message)
