"""The `bash` tool."""

from typing import Any

from pydantic import PositiveFloat

from scaffoldbench.context.cuts import TOTAL_LINES, command_advice
from scaffoldbench.context.shell_parser import runs_tests
from scaffoldbench.context.text import omission
from scaffoldbench.record.messages import Observation
from scaffoldbench.sandbox.capped_output import omission_notice
from scaffoldbench.sandbox.protocol import MAX_OUTPUT_BYTES, Completed
from scaffoldbench.tools.protocol import ToolError, Workspace


def bash(workspace: Workspace, command: str, timeout: PositiveFloat | None = None) -> Observation:
    """Run a command in a fresh bash shell at the root of the repository."""
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character. Write it as an escape, with printf.")
    allowed = workspace.timeout()
    seconds = min(timeout or allowed, allowed)
    done = workspace.sandbox.run(command, timeout=seconds)
    output, hidden_lines = _output(done)
    parts = [output.rstrip("\n") if output.strip() else "[no output]"]
    if done.timed_out:
        asked_for_more = ", the most that is allowed" * (seconds < (timeout or 0))
        parts.append(f"[killed after {round(seconds, 1 if seconds < 10 else 0):g} seconds{asked_for_more}]")
    elif done.exit_code:
        parts.append(f"[exit code {done.exit_code}]")
    text = "\n".join(parts)
    details: dict[str, Any] = {"exit_code": done.exit_code, "timed_out": done.timed_out}
    if done.omitted_bytes:
        details[TOTAL_LINES] = text.count("\n") + 1 + hidden_lines
    return Observation(
        text=text, is_error=not done.ok, kind="test" if runs_tests(command) else "command", details=details
    )


def _output(done: Completed) -> tuple[str, int]:
    """The text, with the lines that the sandbox cut named, and how many more lines the whole has."""
    head, notice, tail = done.text.partition(omission_notice(done.omitted_bytes))
    if not (done.omitted_bytes and notice):
        return done.text, 0
    lines = head.count("\n") + done.omitted_lines + tail.count("\n")
    head, tail, gap = omission(head, tail, lines + 1)
    text = f"{head}\n[{gap} {command_advice(gap, MAX_OUTPUT_BYTES // 2)}]\n{tail}"
    return text, lines - text.count("\n")
