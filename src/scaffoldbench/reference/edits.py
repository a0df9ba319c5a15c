"""Translating a gold patch into tool calls, in whichever edit format a scaffold has."""

import difflib
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.patches import split_patch
from scaffoldbench.tools.edit import rewritten
from scaffoldbench.tools.matching import occurrences
from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.search_replace import SearchReplace
from scaffoldbench.tools.search_replace_parser import EditBlock, parse_blocks
from scaffoldbench.tools.textfile import TextEdit, TextFile, split_lines

_BEYOND_EDITING = re.compile(
    rb"^(?:deleted file|old mode|rename from|copy from|GIT binary"
    rb"|new file mode (?!100644)|index \S+ 1[26]0000)",
    re.MULTILINE,
)
_CONTEXT_LINES = 2


class Action(NamedTuple):
    """A tool call that `reference` will make."""

    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Rewrite:
    """What a patch does to one text file."""

    path: str
    before: TextFile | None
    after: bytes

    def actions(self, tools: Collection[str]) -> list[Action] | None:
        """Edits that give exactly `after`, if the tools can."""
        text = TextFile.decode(self.after).text
        whole = {"path": self.path, "content": text}
        if self.before and self.before.text.strip():
            if replacing := next((name for name in ("search_replace", "str_replace") if name in tools), None):
                return self._replacements(self.before, text, replacing)
        elif "create" in tools and rewritten(self.before, text) == self.after:
            return [Action("create", whole)]
        if "write_file" in tools and rewritten(self.before, text) == self.after:
            return [Action("write_file", whole)]
        return None

    def first_changed_line(self) -> int:
        old, new = split_lines(self.before.text if self.before else ""), TextFile.decode(self.after).text
        pairs = enumerate(zip(old, split_lines(new), strict=False), 1)
        return next((number for number, (one, other) in pairs if one != other), max(len(old), 1))

    def _replacements(self, file: TextFile, text: str, tool: str) -> list[Action] | None:
        actions, data = [], b""
        for old, new in unique_hunks(file.text, text):
            if tool == "str_replace":
                start = file.text.find(old)
                change = TextEdit(start, start + len(old), new)
                actions.append(Action(tool, {"path": self.path, "old_str": old, "new_str": new}))
            else:
                block = EditBlock(self.path, _whole_lines(old), _whole_lines(new))
                if list(parse_blocks(str(block))) != [block]:
                    return None
                change = SearchReplace().match(file.text, block).change
                actions.append(Action(tool, {"block": str(block)}))
            data = file.edited([change])
            file = TextFile.decode(data)
        return actions if data == self.after else None


@dataclass(frozen=True)
class Part:
    """A patch's section on one file. It has no `rewrites` if it is more than a change of text."""

    patch: bytes
    rewrites: tuple[Rewrite, ...]

    def actions(self, tools: Collection[str]) -> list[Action]:
        try:
            edits = [rewrite.actions(tools) for rewrite in self.rewrites]
        except ToolError:
            edits = []
        if edits and all(edits):
            return [action for actions in edits for action in actions or ()]
        return [Action("bash", {"command": _apply_command(self.patch)})]


def parts_of(patch: bytes, sandbox: Sandbox) -> Iterator[Part]:
    seen: set[str] = set()
    for change in split_patch(patch):
        section = bytes(change)
        if paths := sorted(change.paths):
            plain = seen.isdisjoint(paths) and not _BEYOND_EDITING.search(section)
            yield Part(section, _rewrites(section, paths, sandbox) if plain else ())
            seen.update(paths)


def _rewrites(patch: bytes, paths: list[str], sandbox: Sandbox) -> tuple[Rewrite, ...]:
    if any(path.startswith("/") or {"..", ".git"} & set(path.split("/")) for path in paths):
        return ()
    with tempfile.TemporaryDirectory() as folder:
        try:
            before = {path: _copy(sandbox, path, Path(folder, path)) for path in paths}
            # Apart from the user's settings, and from any repository that the folder may be in.
            env = {
                "PATH": os.environ.get("PATH", os.defpath),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_DIR": os.devnull,
            }
            subprocess.run(
                ["git", "apply"], input=patch, cwd=folder, env=env, capture_output=True, check=True
            )
            rewrites = tuple(Rewrite(path, before[path], Path(folder, path).read_bytes()) for path in paths)
            for rewrite in rewrites:
                TextFile.decode(rewrite.after)
        except (OSError, ToolError, subprocess.CalledProcessError):
            return ()
    return rewrites


def _copy(sandbox: Sandbox, path: str, copy: Path) -> TextFile | None:
    try:
        data = sandbox.read(path)
    except FileNotFoundError:
        return None
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(data)
    return TextFile.decode(data)


def unique_hunks(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Old and new text, each old one found just once in the file as the earlier hunks leave it."""
    old, new = split_lines(before), split_lines(after)
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        current = "".join(new[:new_start] + old[old_start:])
        more = 0
        while True:
            above, below = new[max(0, new_start - more) : new_start], old[old_end : old_end + more]
            quoted = "".join(above + old[old_start:old_end] + below)
            if quoted == current or (quoted.strip() and len(occurrences(current, quoted)) == 1):
                break
            more = 2 * more + 1
        yield quoted, "".join(above + new[new_start:new_end] + below)


def _whole_lines(text: str) -> str:
    return text.removesuffix("\n") + "\n" if text else ""


def _apply_command(patch: bytes) -> str:
    text = patch.decode(errors="replace").removesuffix("\n")
    if re.search("[\0\r\ufffd]|^PATCH$", text, re.MULTILINE):
        escaped = re.sub(rb"[^\n -&(-\[\]-~]", lambda byte: b"\\x%02x" % byte[0][0], patch).decode()
        return f"printf %b '{escaped}' | git apply --whitespace=nowarn"
    return f"git apply --whitespace=nowarn <<'PATCH'\n{text}\nPATCH"
