"""Picking out, by rule, the parts of a text that an agent may need word for word."""

import re

from scaffoldbench.context.text import one_line

_TROUBLE = re.compile(r"Error\b|Exception\b|FAILED|FAIL:|ERROR|\berror[:\[]|\bpanic|^E {2,}|^\s*File \"")
_ERROR = re.compile(r"\b[A-Z]\w{0,60}(?:Error|Exception): [^\n]{3,120}")
_PATH = re.compile(r"(?<![\w./-])/?(?:[\w.-]{1,80}/){1,12}[\w-]{1,80}\.[A-Za-z]{1,5}\b(?:::[\w:]{1,120})?")


def exact_strings(text: str) -> list[str]:
    """Error messages, paths and test ids, once each, in order."""
    return list(dict.fromkeys([*error_messages(text), *_PATH.findall(text)]))


def error_messages(text: str) -> list[str]:
    return [found.strip() for found in _ERROR.findall(text)]


def notable_lines(text: str, most: int = 30) -> str:
    """The first and last lines of an output, and between them the distinct ones that report trouble."""
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 8:
        trouble = list(dict.fromkeys(filter(_TROUBLE.search, lines[3:-5])))
        lines = [*lines[:3], "...", *trouble[:most], "...", *lines[-5:]]
    return "\n".join(one_line(line, 240) for line in lines)
