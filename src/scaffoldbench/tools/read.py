"""The `read_file` tool, which shows a range of a file's lines."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveInt

from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.textfile import load, relative_path, split_lines


def read_file(
    workspace: Workspace,
    path: str,
    offset: Annotated[int, Field(ge=0)] = 1,
    limit: PositiveInt | None = None,
    *,
    max_lines: PositiveInt = 2000,
    max_bytes: PositiveInt = 15_000,
    line_numbers: bool = True,
) -> Observation:
    """Show the lines of a file."""
    path = relative_path(workspace, path)
    lines = split_lines(load(workspace, path).text)
    first = max(offset, 1)
    if first > max(len(lines), 1):
        raise ToolError(f"{path} has only {len(lines)} lines.")
    wanted = lines[first - 1 :][: min(limit or max_lines, max_lines)]
    shown = _within(split_lines(numbered(wanted, first)) if line_numbers else wanted, max_bytes)
    last = first + len(shown) - 1
    text = "".join(shown).removesuffix("\n")
    if len(shown) < len(lines):
        text += f"\n[lines {first}-{last} of {len(lines)}]"
    return Observation(
        text=text if text.strip() else "[the file is empty]",
        kind="file",
        path=path,
        details={"start_line": first, "end_line": last, "total_lines": len(lines)},
    )


def numbered(lines: Sequence[str], first: int) -> str:
    return "".join(f"{number}\t{line}" for number, line in enumerate(lines, first)).removesuffix("\n")


def _within(lines: Sequence[str], size: int) -> Sequence[str]:
    for count, line in enumerate(map(str.encode, lines)):
        if len(line) > size:
            return lines[:count] or [f"{line[:size].decode(errors='ignore')} [the line is cut here]"]
        size -= len(line)
    return lines
