"""Renders messages as plain text, and truncates text to a number of tokens."""

import json
from collections.abc import Iterable, Sequence

from scaffoldbench.record.messages import Block, Message, Text, ToolCall, ToolResult
from scaffoldbench.record.tokens import CHARS_PER_TOKEN, text_tokens


def head_and_tail(text: str, tokens: int, hint: str = "") -> str:
    """Truncate `text` to `tokens` by replacing its middle with a notice, at line breaks if possible."""
    if text_tokens(text) <= tokens:
        return text
    data = text.encode(errors="replace")
    half = max(0, tokens * CHARS_PER_TOKEN - len(_notice(len(data), hint))) // 2
    head, tail = data[:half], data[len(data) - half :]
    if (end := head.rfind(b"\n")) > half // 2:
        head = head[:end]
    if 0 <= (start := tail.find(b"\n")) < half // 2:
        tail = tail[start + 1 :]
    first, last = head.decode(errors="ignore"), tail.decode(errors="ignore")
    return first + _notice(len(text) - len(first) - len(last), hint) + last


def _notice(characters: int, hint: str) -> str:
    return f"\n[{characters:,} characters omitted.{hint}]\n"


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
