"""The `bash` tool."""

import re

from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.protocol import ToolError, Workspace

_QUOTED = re.compile(r"""<<-?\s*['"]?(\w+)['"]?.*?(?:\n\s*\1\b|\Z)|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_WRAPPER = re.compile(
    r"\w+=\S*|-\S*|[\d.]+[smh]?|env|time|timeout|nice|xvfb-run|bash|sh|do|then"
    r"|python[\d.]*|coverage|uv|poetry|hatch|npx|bundle|run|exec"
)
_RUNNER = re.compile(
    r"(?:py\.?test|unittest|nose(?:tests|2)|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest"
    r"|run_?tests\.(?:py|sh)|test_\w+\.py"
    r"|(?:go|cargo|npm|pnpm|yarn|mvnw?|gradlew?|make|dotnet|django(?:-admin)?|manage\.py|setup\.py) "
    r"(?:(?:-\S+|run) )*(?:test|tests|nextest|check))(?: |$)"
)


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


def runs_tests(command: str) -> bool:
    """Whether a well-known test runner is among the programs that a command starts."""
    for part in re.split(r"[;&|\n()]", _QUOTED.sub("", command)):
        words = part.split()
        for index, word in enumerate(words):
            program = word.rpartition("/")[2]
            if word.endswith("bin/test") and not word.startswith("/usr"):  # sympy's and Zope's runner
                return True
            if _RUNNER.match(" ".join([program, *words[index + 1 : index + 6]])):
                return True
            if not (_WRAPPER.fullmatch(word) or _WRAPPER.fullmatch(program)):
                break
    return False
