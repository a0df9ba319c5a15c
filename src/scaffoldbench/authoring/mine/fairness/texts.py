"""Finds the exact text, such as an error message, that a fix introduces and its hidden tests compare with."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.authoring.mine.fairness.changed_code import ChangedFile, like

_EXAMPLES = 4
"""For one message of the fix. That many show how it is filled in."""
_MIN_SHARED_WORDS = 3
_MAX_LINE = 400
_MAX_LINES = 2000
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*\}|%(?:\(\w+\))?[-+#0-9.]*l{0,2}[a-zA-Z]|\n")
_WORD = re.compile(r"(?<![\w\\])[^\W\d]\w+")


def exact_texts(
    expected: Iterable[str], fix: Sequence[ChangedFile], before: Tree, statement: str
) -> list[str]:
    """The lines of the tests' strings that hold wording of the fixed code, and are not in the statement.

    They are given as the tests have them, so that nothing of the fix's code is shown.
    """
    lines = dict.fromkeys(line.strip() for text in expected for line in text.split("\n"))
    wanted = {line: _plain(line) for line in list(lines)[:_MAX_LINES] if len(line) <= _MAX_LINE}
    with_word: dict[str, list[str]] = {}
    for line, plain in wanted.items():
        for word in set(_WORD.findall(plain)):
            with_word.setdefault(word, []).append(line)
    old = {text.value for file in fix for text in file.old.texts}
    said, order = _spaced(statement), {line: index for index, line in enumerate(wanted)}
    matches = []
    for message in dict.fromkeys(text.value for file in fix for text in file.new.texts):
        related = {line for word in set(_WORD.findall(message)) for line in with_word.get(word, ())}
        for line in sorted(related, key=order.__getitem__):
            shared = _shared(message, wanted[line])
            # Which of its old messages the project should give is a choice too.
            is_enough = message not in old or len(_WORD.findall(shared)) > _MIN_SHARED_WORDS
            if shared and is_enough and _spaced(shared) not in said:
                matches.append((message, line, shared))
    holders = before.files_with({shared for _, _, shared in matches if shared.isidentifier()}, *like(fix))
    found: dict[str, list[str]] = {}
    for message, line, shared in matches:
        # One word is a key or a value. It is needed if it is new, or if a test picks it out of a sentence.
        is_picked = shared == wanted[line] and len(message.split()) >= _MIN_SHARED_WORDS and len(shared) > 3
        if not shared.isidentifier() or is_picked or not (holders[shared] or " " in line):
            found.setdefault(message, []).append(line)
    return list(dict.fromkeys(line for lines in found.values() for line in lines[:_EXAMPLES]))


def _shared(message: str, line: str) -> str:
    """The longest part of a message's fixed wording that the line has, if that is more than chance."""
    words, best = set(_WORD.findall(line)), ""
    for part in (part.strip() for part in _PLACEHOLDER.split(message)):
        if words.isdisjoint(_WORD.findall(part)):
            continue
        if _has(line, part) or _has(part, line):
            shared = min(part, line, key=len)
        else:
            match = SequenceMatcher(None, part[:_MAX_LINE], line, autojunk=False).find_longest_match()
            shared = part[match.a : match.a + match.size].strip()
            if len(words.intersection(_WORD.findall(shared))) < _MIN_SHARED_WORDS:
                continue
        best = max(best, shared, key=len)
    return best


def _has(text: str, part: str) -> bool:
    """Whether the part is in the text, without starting or ending inside a word."""
    start, end = (r"\b" * (character.isalnum() or character == "_") for character in (part[0], part[-1]))
    return part in text and re.search(start + re.escape(part) + end, text) is not None


def _plain(line: str) -> str:
    """A test often holds the text as a regular expression."""
    return re.sub(r"\\(\W)", r"\1", re.sub(r"^(\^|\.\*)|(\$|\.\*)$", "", line)).strip()


def _spaced(text: str) -> str:
    return " ".join(text.split())
