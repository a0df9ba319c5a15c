"""The `bash` tool."""

from scaffoldbench.context.shell_parser import runs_tests
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.protocol import ToolError, Workspace


def bash(workspace: Workspace, command: str) -> Observation:
    """Run a command in a fresh bash shell at the root of the repository."""
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character. Write it as an escape, with printf.")
    timeout = workspace.timeout()
    done = workspace.sandbox.run(command, timeout=timeout)
    parts = [done.text.rstrip("\n") if done.text.strip() else "[no output]"]
    if done.timed_out:
        parts.append(f"[killed after {timeout:.0f} seconds]")
    elif done.exit_code:
        parts.append(f"[exit code {done.exit_code}]")
    return Observation(
        text="\n".join(parts),
        is_error=not done.ok,
        kind="test" if runs_tests(command) else "command",
        details={"exit_code": done.exit_code, "timed_out": done.timed_out},
    )
