"""Cutting a tool's result, with a notice of which lines are missing and how to get them."""

from scaffoldbench.context.memory import Memory
from scaffoldbench.context.text import Gap, head_and_tail
from scaffoldbench.record.messages import ToolResult
from scaffoldbench.record.tokens import CHARS_PER_TOKEN

TOTAL_LINES = "uncut_lines"
"""The key in a cut result's details that holds how many lines it had at first."""


def cut_result(result: ToolResult, tokens: int, memory: Memory, **details: object) -> ToolResult:
    """The head and tail of `result`, whose whole text is archived."""

    def advice(gap: Gap) -> str:
        if result.kind in ("command", "test") and not memory.can_recall:
            return command_advice(gap, tokens * CHARS_PER_TOKEN)
        return how_to_get(result, memory)

    total = result.details.get(TOTAL_LINES) or result.text.count("\n") + 1
    text = head_and_tail(result.text, tokens, advice, first_line=_first_line(result), total_lines=total)
    return memory.shortened(result, text, **details, **{TOTAL_LINES: total})


def how_to_get(result: ToolResult, memory: Memory) -> str:
    """How the agent can see what is left out of `result`."""
    if memory.can_recall:
        return memory.hint(memory.keep_result(result)).strip()
    if result.kind in ("command", "test"):
        return "To see more, send the output to a file and read that in parts."
    return "Read the file from there to see them." if result.kind == "file" else "Ask for less at a time."


def command_advice(gap: Gap, size: int) -> str:
    """Names a filter that shows the start of the gap in about `size` bytes."""
    if gap.within_a_line:
        shows = f"tail -c +{gap.offset + 1} | head -c {size}"
    else:
        lines = max(1, int(0.8 * size) // (gap.line_bytes + 1))
        shows = f"sed -n {gap.first},{min(gap.last, gap.first + lines - 1)}p"
    return f"To read on, pipe all the output through `{shows}`."


def _first_line(result: ToolResult) -> int:
    """A read is counted by the file's lines, which may follow a heading that is the file's path."""
    start = result.details.get("start_line")
    if result.kind != "file" or not isinstance(start, int):
        return 1
    return start - result.text.startswith(f"{result.path}\n")
