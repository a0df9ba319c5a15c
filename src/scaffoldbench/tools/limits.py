"""What the model is told of each built-in tool's limits, from the settings that are in force."""

from collections.abc import Collection, Mapping
from typing import Any

from scaffoldbench.record.messages import ResultKind

MAX_LINE = 200
"""The characters that a search shows of one line."""

_LINES_CUT = f"Each line is cut to {MAX_LINE} characters."
_PLACES = f"Shows at most {{max_results:,}} places. {_LINES_CUT}"
_SENTENCES = {
    "bash": "A command is killed after {seconds:g} seconds.",
    "read_file": "Shows at most {max_lines:,} lines or {max_bytes:,} bytes.",
    "grep": f"Shows at most {{max_matches:,}} matches. {_LINES_CUT}",
    "read_symbol": "Shows at most {max_lines:,} lines. Read the file for the rest.",
    "find_definition": _PLACES,
    "find_references": _PLACES,
    "show_type": "Shows at most {max_characters:,} characters.",
    "search_code": f"Shows the first {{max_lines:,}} lines of at most {{max_results:,}} places. {_LINES_CUT}",
    "plan": "A plan can have {max_characters:,} characters.",
    "recall": "A page has {page_characters:,} characters or {page_matches:,} matches.",
}
_ARGUMENTS = {
    "bash": ("timeout", "Give `timeout`, in seconds, to stop it sooner."),
    "read_file": ("offset", "Give `offset` to read on."),
}

RESULT_KINDS: dict[str, tuple[ResultKind, ...]] = {
    "bash": ("command", "test"),
    "read_file": ("file",),
    "read_symbol": ("file",),
    "recall": ("recall",),
    **dict.fromkeys(("grep", "find_definition", "find_references", "show_type", "search_code"), ("search",)),
}
"""For the tools whose output can be long. The output filter treats each kind in its own way."""


def describe_limits(
    builtin: str, settings: Mapping[str, Any], hidden: Collection[str], seconds: float
) -> str:
    """A tool's own limits in a sentence or two, or nothing if it has none."""
    text = _SENTENCES.get(builtin, "").format(seconds=seconds, **settings)
    argument, advice = _ARGUMENTS.get(builtin, ("", ""))
    return f"{text} {advice}" if argument and argument not in hidden else text


def clipped(line: str, width: int = MAX_LINE) -> str:
    """The line without its ending, and with `...` for what is past `width`."""
    line = line.rstrip("\r\n")
    return line[:width] + "..." * (len(line) > width)
