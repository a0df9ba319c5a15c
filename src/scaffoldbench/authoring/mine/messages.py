"""Turns commit messages into a description of the change, without what git, GitHub and bots add to them."""

import keyword
import re
from collections.abc import Set

from scaffoldbench.authoring.git_history import Commit

_BOILERPLATE = re.compile(
    r"""^(Merge\ (pull\ request|commit|(remote-tracking\ )?branch|tag)\ .* | See\ merge\ request\ .*
        | [\w-]+-(by|id|on):\ .* | \(cherry\ picked\ from\ .* | -{3,} | \#\ Conflicts: | \#\t.*
        | (\*\ )?(close|fixe?|resolve|ref)[sd]?:?(\ +(and\ )?(\#\d+|https?://\S+),?)+\.? )[ \t]*$
      | (\ +\(\#\d+\))+$ | \ *\[(skip\ \w+|\w+\ skip)\]""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_SQUASHED = re.compile(r"(?:\A|\n\n)\* ")
_TEMPLATE = re.compile(r"<!--.{0,5000}?-->|^[-*] \[[xX]\] .*?$", re.DOTALL | re.MULTILINE)
_BY_A_TOOL = re.compile(r"(fixup|squash|amend)! |\[[\w-]+(\.ci|\[bot\]|bot)\] ")
"""Git's own prefixes, and the name that a bot signs with, such as `[pre-commit.ci]`."""
_UPKEEP = re.compile(r"(build|chore|ci|docs|refactor|style|tests?)(\(.*\))?: .*")
"""A subject with no body, of a type in Conventional Commits that changes no behaviour."""
_SENTENCE_WORDS = 7
_PHRASE_WORDS = 3


def from_messages(commit: Commit, code: str = "") -> str:
    """The message, with those of the commits that it merges or squashes, as far as they describe the change.

    `code` is the changed lines. A short message of such a commit is kept only if it names something there.
    """
    subject, _, body = commit.message.partition("\n")
    # GitHub lists the commits of a squashed branch as paragraphs that start with a star.
    description, *squashed = _SQUASHED.split(body.strip())
    squashed = [f"* {each}" if _is_list(each) else each for each in squashed]
    by_people = (each for each in reversed(commit.merged) if not each.author.endswith("[bot]"))
    steps = [*squashed, *(each.message for each in by_people)]
    parts = list(filter(None, (_without_noise(step) for step in steps if not _BY_A_TOOL.match(step))))
    title = "" if _BY_A_TOOL.match(subject) else _without_noise(f"{subject}\n\n{description}")
    words = _words(code)
    telling = [part for part in parts if _describes(part, words)]
    paragraphs = _once([title, *(telling if title or telling else parts)])
    return "\n\n".join(paragraphs) or commit.subject or "(no message)"


def without_template(text: str) -> str:
    """The text without a form's comments and ticked boxes. An open box may be a requirement."""
    return re.sub(r"\n{3,}", "\n\n", _TEMPLATE.sub("", text.replace("\r\n", "\n"))).strip()


def _is_list(text: str) -> bool:
    """Whether it is the rest of a list that somebody wrote, whose items have no blank line between them."""
    return "\n* " in text.partition("\n\n")[0]


def _without_noise(message: str) -> str:
    return without_template(_BOILERPLATE.sub("", message))


def _describes(message: str, code_words: Set[str]) -> bool:
    """Whether a branch's commit says something about the code, rather than about the work on the branch."""
    if _UPKEEP.fullmatch(message) or message.startswith('Revert "'):
        return False
    words = [word for word in message.split() if not re.search(r"/|\w\.[a-z]{1,4}$", word)]  # no paths
    if len(words) >= _SENTENCE_WORDS or "\n" in message:
        return True
    return len(words) >= _PHRASE_WORDS and not code_words.isdisjoint(_words(" ".join(words[1:])))


def _words(text: str) -> set[str]:
    found = {word.lower() for word in re.findall(r"[A-Z]{4,}|[A-Za-z][a-z]{3,}", text)}
    return {word for word in found if not keyword.iskeyword(word)}


def _once(messages: list[str]) -> list[str]:
    """The paragraphs, without one that is there already, or a subject whose words another subject has."""
    subjects = [message.partition("\n\n")[0] for message in messages]
    words = {subject: _subject_words(subject) for subject in subjects}
    kept: dict[frozenset[str] | str, str] = {}
    for paragraph in (paragraph for message in messages for paragraph in message.split("\n\n")):
        own = _subject_words(paragraph)
        is_within = paragraph in words and any(own < other for other in words.values())
        if paragraph and not is_within:
            kept.setdefault(own if own in words.values() else paragraph, paragraph)
    return list(kept.values())


def _subject_words(text: str) -> frozenset[str]:
    """Without a prefix such as `fix(parser):`."""
    return frozenset(re.findall(r"\w+", re.sub(r"^\w+(\(.*?\))?!?: ", "", text).lower()))
