"""A definition's signature on one line, quoted from its file.

A line break between tokens becomes one space. Whatever else cannot be shown becomes `ELLIPSIS`, which unlike
three dots is code in none of the languages.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

ELLIPSIS = "…"
MAX_SIGNATURE = 110

_MAX_READ = 1000
_LEAST_SAVING = 10
_HEAD = re.compile(r"([\w$#]+)(?:[(<\[]| ?=| ?:(?!:))")
_HOLDS_TEXT = re.compile("string|comment|literal")


def signature(definition: "Node", name: "Node", body: "Node | None", source: bytes, start: int) -> str:
    """From `start` to the body. A definition with no body is shown to the end of its name's line."""
    if body is not None and body.start_byte > name.start_byte:
        while (before := body.prev_sibling) and "comment" in before.type:
            body = before
        end, is_whole = body.start_byte, True
    else:
        line_end = source.find(b"\n", name.end_byte, definition.end_byte)
        end = definition.end_byte if line_end < 0 else line_end
        is_whole = not source[end : definition.end_byte].strip()
    lead = ""
    if start < name.start_byte and name.end_byte - start >= MAX_SIGNATURE:  # or the name would be cut off
        lead, start = ELLIPSIS, name.start_byte
    text = lead + _on_one_line(definition, source, start, min(end, start + _MAX_READ))
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\t" else ELLIPSIS for c in text)
    if is_whole and end - start <= _MAX_READ and len(text := text.rstrip(" \t:;")) <= MAX_SIGNATURE:
        return text
    return text[: MAX_SIGNATURE - 1].removesuffix(ELLIPSIS) + ELLIPSIS


def shortened(text: str, name: str) -> str:
    """The signature up to its parameters or its value, if that saves much: `def total(…`."""
    head = next((found for found in _HEAD.finditer(text) if found[1] == name), None)
    return text[: head.end()] + ELLIPSIS if head and len(text) - head.end() >= _LEAST_SAVING else text


def _on_one_line(definition: "Node", source: bytes, start: int, end: int) -> str:
    parts = []
    *lines, last = source[start:end].rstrip().split(b"\n")
    for line in lines:
        line_start, line_end = start, start + len(line)
        start = line_end + 1
        final = _node_at(definition, line_start + len(line.rstrip()) - 1) if line.strip() else None
        if final and "comment" in final.type and final.end_byte <= start:
            # On one line, the code after this comment would read as part of it.
            parts += [source[line_start : final.start_byte], ELLIPSIS.encode()]
        elif line.endswith(b"\\") or _is_inside_text(definition, line_end):
            parts.append(line + ELLIPSIS.encode())
            break
        else:
            parts.append(line)
    else:
        parts.append(last)
    return b" ".join(filter(None, map(bytes.strip, parts))).decode(errors="ignore")


def _is_inside_text(definition: "Node", line_break: int) -> bool:
    """Whether a line break is part of a string or a comment, and so cannot be shown as a space."""
    node = _node_at(definition, line_break)
    return node is not None and (not node.child_count or _HOLDS_TEXT.search(node.type) is not None)


def _node_at(definition: "Node", byte: int) -> "Node | None":
    """The smallest node that holds a byte. A comment counts as one node, though Rust's have parts."""
    node = definition.descendant_for_byte_range(byte, byte + 1)
    return node.parent if node and node.parent and "comment" in node.parent.type else node
