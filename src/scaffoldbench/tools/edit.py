"""The editing tools `create`, `str_replace` and `write_file`."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from scaffoldbench.record.messages import Observation
from scaffoldbench.tools import matching
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.textfile import (
    TextEdit,
    TextFile,
    load,
    load_if_present,
    relative_path,
    save,
    split_lines,
    with_plain_newlines,
)

T = TypeVar("T")


def edits(edit_format: str) -> Callable[[T], T]:
    """Mark a tool as an edit format. Every call of it then counts as an edit of its `path`, failed or not."""

    def mark(tool: T) -> T:
        setattr(tool, "edit_format", edit_format)  # noqa: B010
        return tool

    return mark


@edits("create")
def create(workspace: Workspace, path: str, content: str) -> Observation:
    """Create a file, and its folders. It cannot replace a file that has content."""
    path = relative_path(workspace, path)
    file = load_if_present(workspace, path) or TextFile()
    if file.text.strip():
        raise ToolError(f"{path} already exists, so nothing was changed. Edit it instead.", outcome="exists")
    text = with_plain_newlines(content) if file.text else content
    save(workspace, path, file.edited([TextEdit(0, len(file.text), text)]))
    return applied(f"Created {path}.", path)


@edits("str_replace")
def str_replace(
    workspace: Workspace, path: str, old_str: str, new_str: str, replace_all: bool = False
) -> Observation:
    """Replace text in a file. The old text must match exactly, and in one place only."""
    path = relative_path(workspace, path)
    file = load(workspace, path)
    old, new = with_plain_newlines(old_str), with_plain_newlines(new_str)
    if not old:
        raise ToolError("`old_str` is empty. Quote the text to replace.", outcome="malformed")
    if old == new:
        raise ToolError("`old_str` and `new_str` are the same, so nothing was changed.", outcome="no_change")
    starts = matching.occurrences(file.text, old)
    if not starts:
        lines = split_lines(file.text)
        matching.raise_not_found("`old_str`", path, lines, matching.fuzzy_matches(lines, old))
    at = [matching.line_at(file.text, start) for start in starts]
    if len(starts) > 1 and not replace_all:
        matching.raise_ambiguous("`old_str`", path, at, " To change them all, set `replace_all`.")
    changes = [TextEdit(*found.span(), new) for found in re.finditer(re.escape(old), file.text)]
    save(workspace, path, file.edited(changes))
    where = f"at line {at[0] + 1}" if len(changes) == 1 else f"in {len(changes)} places"
    return applied(f"Edited {path} {where}.", path, match="exact", score=1.0, line=at[0] + 1)


@edits("whole_file")
def write_file(workspace: Workspace, path: str, content: str) -> Observation:
    """Write the whole of a file, or create it."""
    path = relative_path(workspace, path)
    file = load_if_present(workspace, path)
    save(workspace, path, rewritten(file, content))
    before = f" It had {len(split_lines(file.text))}." if file else ""
    return applied(f"Wrote {len(split_lines(content))} lines to {path}.{before}", path)


def rewritten(file: TextFile | None, content: str) -> bytes:
    """The file's bytes with new `content`, keeping its line endings, encoding and final newline."""
    if file is None or not file.text:
        return (file or TextFile()).edited([TextEdit(0, 0, content)])
    text = with_plain_newlines(content)
    if text:
        text = text.removesuffix("\n") + "\n" * file.text.endswith("\n")
    return file.edited([TextEdit(0, len(file.text), text)])


def applied(text: str, path: str, **details: Any) -> Observation:
    """The result of a successful edit."""
    return Observation(text=text, kind="edit", path=path, details={"outcome": "applied", **details})
