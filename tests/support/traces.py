"""Traces of commands chosen by the test, written as the loop writes them."""

from scaffoldbench.record.events import End, Start, ToolRun
from scaffoldbench.record.folder import TRACE
from scaffoldbench.record.messages import Message, Reply, Request, Text, ToolCall, ToolResult
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import Bill
from tests.support.runs import make_run

STEP_USD = 0.25


class Recorder:
    """One trial's trace, a step at a time."""

    def __init__(self, folder, system="Fix it."):
        self.trace = TraceWriter(folder / TRACE)
        self._system, self._history = (Text(text=system),), []
        self.trace.write(Start(task_id="t", arm_id="a", attempt=0))
        self._add(Message.user("The task."))

    def ask(self, command, **options):
        self.trace.step += 1
        self._call = ToolCall(id=str(self.trace.step), name="bash", arguments={"command": command})
        reply = Reply(message=Message(role="assistant", blocks=(self._call,)), bill=Bill(cost_usd=STEP_USD))
        request = Request(system=self._system, messages=tuple(self._history))
        self.trace.call("agent", "m", request, reply, **options)
        self._add(reply.message)

    def answer(self, output):
        self.trace.write(ToolRun(call=self._call))
        self._add(Message(role="user", blocks=(ToolResult(call_id=self._call.id, tool="bash", text=output),)))

    def end(self):
        self.trace.write(End(stop="done"))
        self.trace.close()

    def _add(self, message):
        self._history.append(message)
        self.trace.turn(message)


def make_traced_run(path, arms, steps, *, trial=lambda arm, task, attempt: {}, **options):
    """As `make_run`. `steps(arm, task, attempt)` gives a trial's commands, each alone or with its output."""

    def traced(arm, task, attempt):
        folder = f"trials/t{task}/{list(arms).index(arm)}/{attempt}"
        recorder = Recorder(path / folder)
        for step in steps(arm, task, attempt):
            command, output = (step, "ok") if isinstance(step, str) else step
            recorder.ask(command)
            recorder.answer(output)
        recorder.end()
        return {"folder": folder, "steps": recorder.trace.step, **trial(arm, task, attempt)}

    return make_run(path, arms, trial=traced, **options)
