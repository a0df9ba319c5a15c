"""Extracts error messages, paths and test ids from tool output with regular expressions."""

import re

from scaffoldbench.context.text import one_line

_ERROR_LINE = re.compile(r"Error\b|Exception\b|FAILED|FAIL:|ERROR|\berror[:\[]|\bpanic|^E {2,}|^\s*File \"")
_ERROR = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception): [^\n]{3,120}")
_PATH = re.compile(r"(?<![\w./-])/?(?:[\w.-]{1,80}/){1,12}[\w-]{1,80}\.[A-Za-z]{1,5}\b(?:::[\w:]{1,120})?")


def exact_strings(text: str) -> list[str]:
    """Error messages, paths and test ids, once each, in order."""
    return list(dict.fromkeys([*error_messages(text), *_PATH.findall(text)]))


def error_messages(text: str) -> list[str]:
    return [found.strip() for found in _ERROR.findall(text)]


def notable_lines(text: str, most: int = 30) -> str:
    """The first and last lines of an output, and the distinct error lines between them."""
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 8:
        errors = list(dict.fromkeys(filter(_ERROR_LINE.search, lines[3:-5])))
        lines = [*lines[:3], "...", *errors[:most], "...", *lines[-5:]]
    return "\n".join(one_line(line, 240) for line in lines)
