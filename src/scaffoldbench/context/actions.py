"""Classifies a tool call as a read, search, edit or test run, and finds the files that it names."""

import posixpath
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from scaffoldbench.context.memory import ARCHIVED_AS
from scaffoldbench.context.shell_parser import runs_tests, split_commands
from scaffoldbench.record.messages import ResultKind, ToolCall, ToolResult

SCRIPT_WRITES = re.compile(r"""open\([^()\n]{1,200}, *['"][wa]b?['"]|\.write_text\(""")
_FILE_NAME = re.compile(r"[\w./@+-]*\w\.[A-Za-z]\w{0,7}|[\w./@+-]*(?:Makefile|Dockerfile|README|LICENSE)")
_USUAL_ROOT = re.compile(r"^/(?:testbed|workspace|repo|app)/")
_PATH_ARGUMENT = re.compile(r"(file|notebook|absolute)?_?path|file(name)?")
_EDIT_ARGUMENT = re.compile(r"^(old|new)|content|text$|edits|diff")
_PATCHED_FILE = re.compile(r"\*\*\* (?:Update|Add|Delete) File: ([^\n\\]+)")
_SETUP_COMMANDS = {"cd", "export", "source", ".", "set", "conda"}
READERS = {"cat", "head", "tail", "nl", "sed", "less", "bat", "awk"}
SEARCHERS = {"grep", "egrep", "rg", "ag", "find", "fd", "ls", "tree"}
_HARMLESS = {"cd", "echo", "wc", "git grep", "git diff", "git log", "git status", *READERS, *SEARCHERS}


@dataclass(frozen=True)
class ActionInfo:
    """What a tool call did, described the same way for a dedicated tool and for a shell command."""

    kind: ResultKind
    paths: tuple[str, ...] = ()
    lines: range | None = None
    """The part of a file that the agent was shown in full, where that is known."""
    program: str = ""
    """For a shell command, the program that it ran, such as `pytest` or `git diff`."""


def command_of(call: ToolCall) -> str | None:
    """The call's shell command, under any of the argument names that agents commonly use."""
    values = (call.arguments.get(name) for name in ("command", "cmd", "keystrokes"))
    return next((value for value in values if isinstance(value, str)), None)


def guess_kind(call: ToolCall) -> tuple[ResultKind, str | None]:
    """For an outside agent's tool: the kind of its result and the file that it names, from its arguments."""
    texts = {name.lower(): value for name, value in call.arguments.items() if isinstance(value, str)}
    path = next((value for name, value in texts.items() if _PATH_ARGUMENT.fullmatch(name)), None)
    if patched := next(filter(None, map(_PATCHED_FILE.search, texts.values())), None):
        return "edit", patched[1]
    if "pattern" in texts or "regex" in texts:
        return "search", None
    if path is not None:
        return "edit" if any(map(_EDIT_ARGUMENT.search, call.arguments)) else "file", path
    if (command := command_of(call)) is not None:
        return "test" if runs_tests(command) else "command", None
    return "other", None


def only_reads(call: ToolCall) -> bool:
    """Whether it is a shell command that, by the names of its programs, changes no file."""
    parts = split_commands(command_of(call) or "")
    return bool(parts) and all(
        _program(words[0], words[1:]) in _HARMLESS and set(written_by(words)) <= {"/dev/null"}
        for words in parts
    )


def action_info(call: ToolCall | None, result: ToolResult) -> ActionInfo:
    if result.kind in ("command", "test") and call and (command := command_of(call)) is not None:
        return _shell_action(command, result.kind)
    first, last = result.details.get("start_line"), result.details.get("end_line")
    whole = isinstance(first, int) and isinstance(last, int) and ARCHIVED_AS not in result.details
    lines = range(result.details["start_line"], result.details["end_line"] + 1) if whole else None
    return ActionInfo(result.kind, (result.path,) if result.path else (), lines)


@lru_cache(maxsize=1024)  # `selective` reads every command again at each compaction
def _shell_action(command: str, kind: ResultKind) -> ActionInfo:
    parts = [words for words in split_commands(command) if words[0] not in _SETUP_COMMANDS]
    if not parts:
        return ActionInfo(kind, program="other")
    programs = [posixpath.basename(words[0]) for words in parts]
    # In `cat > check.py <<END ... python check.py`, the output is Python's.
    main = next((words for words in parts if not (words[0] == "cat" and written_by(words))), parts[0])
    program = _program(posixpath.basename(main[0]), main[1:])
    written = repository_files([path for words in parts for path in written_by(words)])
    patches = any(words[:2] == ["git", "apply"] or words[0] == "patch" for words in parts)
    scripted = program.startswith("python") and SCRIPT_WRITES.search(command)
    if kind == "test":
        return ActionInfo("test", program=program)
    if written or patches or scripted:
        return ActionInfo("edit", written, program=program)
    if programs[0] in SEARCHERS or program == "git grep":
        return ActionInfo("search", program=program)
    if programs[0] in READERS and ">" not in parts[0]:
        readers = (words for name, words in zip(programs, parts, strict=True) if name in READERS)
        if read := repository_files([word for words in readers for word in words[1:]]):
            return ActionInfo("file", read, program=program)
    return ActionInfo(kind, program=program)


def _program(name: str, arguments: list[str]) -> str:
    if re.fullmatch(r"python[\d.]*", name):
        return arguments[1] if arguments[:1] == ["-m"] and arguments[1:] else "python"
    if name in ("git", "go", "cargo", "npm"):
        return " ".join([name, *[word for word in arguments if not word.startswith("-")][:1]])
    return name


def written_by(words: list[str]) -> list[str]:
    in_place = words[0] in ("sed", "perl") and any(
        re.match(r"-[a-zA-Z]?i|--in-place", word) for word in words
    )
    if in_place or words[0] == "tee":
        return words[1:]
    return [target for sign, target in pairwise(words) if sign in (">", ">>")]


def repository_files(words: list[str]) -> tuple[str, ...]:
    paths = (_USUAL_ROOT.sub("", word) for word in words if len(word) < 300 and _FILE_NAME.fullmatch(word))
    return tuple(dict.fromkeys(posixpath.normpath(p) for p in paths if not p.startswith(("/tmp/", "/dev/"))))
