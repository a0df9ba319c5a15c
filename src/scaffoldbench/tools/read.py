"""The `read_file` tool, which shows a range of a file's lines."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveInt

from scaffoldbench.formatting import plural
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.limits import clipped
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
    asked = lines[first - 1 :][:limit]
    wanted = asked[:max_lines]
    shown = _within(split_lines(numbered(wanted, first)) if line_numbers else wanted, max_bytes)
    last = first + len(shown) - 1
    text = "".join(shown).removesuffix("\n")
    if len(shown) < len(asked):
        cap = f"{max_bytes:,} bytes" if len(shown) < len(wanted) else plural(max_lines, "line")
        text += (
            f"\n[lines {first}-{last} of {len(lines)}. Lines {last + 1}-{first + len(asked) - 1} are "
            f"omitted, since a read shows at most {cap}. Read on from line {last + 1}.]"
        )
    elif len(shown) < len(lines):
        text += f"\n[lines {first}-{last} of {len(lines)}]"
    return Observation(
        text=text if text.strip() else "[the file is empty]",
        kind="file",
        path=path,
        details={"start_line": first, "end_line": last, "total_lines": len(lines)},
    )


def numbered(lines: Sequence[str], first: int) -> str:
    return "".join(f"{number}\t{line}" for number, line in enumerate(lines, first)).removesuffix("\n")


def excerpt(lines: Sequence[str], first: int, most: int, width: int) -> str:
    """The first `most` of a file's `lines`, numbered and clipped, with a notice of what that leaves out."""
    text = numbered([f"{clipped(line, width)}\n" for line in lines[:most]], first)
    if len(lines) > most:
        text += f"\n[Lines {first + most}-{first + len(lines) - 1} are omitted. Read the file to see them.]"
    if any(clipped(line, width) != line.rstrip("\r\n") for line in lines[:most]):
        text += f"\n[Lines over {width} characters are cut at `...`. Read the file to see them whole.]"
    return text


def _within(lines: Sequence[str], size: int) -> Sequence[str]:
    for count, line in enumerate(map(str.encode, lines)):
        if len(line) > size:
            notice = f"[the line is cut here, at {size:,} bytes. Use the shell to see the rest.]"
            return lines[:count] or [f"{line[:size].decode(errors='ignore')} {notice}"]
        size -= len(line)
    return lines
