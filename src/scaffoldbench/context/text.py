"""Renders messages as plain text, and truncates text to a number of tokens."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from scaffoldbench.record.messages import Block, Message, Text, ToolCall, ToolResult
from scaffoldbench.record.tokens import CHARS_PER_TOKEN, text_tokens


@dataclass(frozen=True)
class Gap:
    """The lines that are missing between the head and the tail of a text. As a string, it says so."""

    first: int
    last: int
    offset: int
    """How many bytes precede it."""
    line_bytes: int
    """The length of the longest line beside it, as a guide to those in it."""
    within_a_line: bool = False

    def __str__(self) -> str:
        if self.first < self.last:
            return f"Lines {self.first}-{self.last} are omitted."
        return f"{'Part of line' if self.within_a_line else 'Line'} {self.first} is omitted."


def omission(head: str, tail: str, total_lines: int, first_line: int = 1) -> tuple[str, str, Gap]:
    """Shorten both ends of a text to whole lines, unless that would halve them, and find what is missing."""
    longest = max(len(line.encode(errors="replace")) for line in f"{head}\n{tail}".split("\n"))
    if head_is_whole := (end := head.rfind("\n")) > len(head) // 2:
        head = head[:end]
    if tail_is_whole := 0 <= (start := tail.find("\n")) < len(tail) // 2:
        tail = tail[start + 1 :]
    first = first_line + head.count("\n") + head_is_whole
    last = first_line + total_lines - 1 - tail.count("\n") - tail_is_whole
    offset = len(head.encode(errors="replace")) + head_is_whole
    return head, tail, Gap(first, last, offset, longest, not (head_is_whole and tail_is_whole))


def head_and_tail(
    text: str,
    tokens: int,
    advice: Callable[[Gap], str] = lambda _: "",
    *,
    first_line: int = 1,
    total_lines: int | None = None,
) -> str:
    """Truncate `text` to `tokens` by replacing its middle with a notice that names the missing lines.

    `advice` says how to get them. `total_lines` is for a text that has lost its middle once already.
    """
    if text_tokens(text) <= tokens:
        return text
    data, size = text.encode(errors="replace"), tokens * CHARS_PER_TOKEN
    total, half = total_lines or text.count("\n") + 1, size // 2
    while True:  # the notice's length depends on where the cut is
        head, tail = data[:half].decode(errors="ignore"), data[len(data) - half :].decode(errors="ignore")
        head, tail, gap = omission(head, tail, total, first_line)
        notice = f"{gap} {advice(gap)}".strip()
        notice = f"\n[{notice if len(notice) + 4 <= size else gap}]\n"
        if (room := max(0, size - len(notice.encode(errors="replace"))) // 2) >= half:
            return head + notice + tail
        half = room


def fair_share(sizes: Iterable[int], room: int) -> int:
    """The largest cap on each size that brings their sum within `room` (max-min fairness)."""
    ascending = sorted(sizes)
    for index, size in enumerate(ascending):
        if size * (left := len(ascending) - index) > room:
            return max(0, room // left)
        room -= size
    return max(ascending, default=0)


def one_line(text: str, width: int = 160) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 3] + "..."


def describe_call(call: ToolCall) -> str:
    """An action in a line, such as `bash: pytest -x`."""
    return one_line(f"{call.name}: {' '.join(map(str, call.arguments.values()))}")


def as_text(block: Block) -> str:
    """A block as plain text. Thinking and provider-specific blocks give an empty string."""
    match block:
        case Text():
            return block.text
        case ToolCall(id=str()):
            return f"[call to {block.name}] {json.dumps(block.arguments, ensure_ascii=False)}"
        case ToolResult():
            return f"[{'error from' if block.is_error else 'result of'} {block.tool}]\n{block.text}"
        case _:
            return ""


def transcript(messages: Sequence[Message], tokens: int) -> str:
    """The messages as one text within `tokens`. The longest parts are truncated first."""
    parts = [
        f"[{message.role}] {text}" if isinstance(block, Text) else text
        for message in messages
        for block in message.blocks
        if (text := as_text(block))
    ]
    cap = max(40, fair_share(map(text_tokens, parts), tokens - len(parts)))
    return head_and_tail("\n\n".join(head_and_tail(part, cap) for part in parts), tokens)
