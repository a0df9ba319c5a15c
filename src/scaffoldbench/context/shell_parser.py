"""Splits a shell command line into simple commands, and detects test runs. It expands and runs nothing."""

import re
from functools import lru_cache

# `shlex` cannot be used: it gives the same token for the operator ( and for the argument "(".
_QUOTED = r"""'[^']*+'|"(?:\\.|[^"\\])*+"|\\."""
_COMMENT = r"(?<!\S)#[^\n]*"
_HEREDOC = r"""<<-?\s*['"]?(?P<tag>\w+)['"]?(?P<rest_of_line>[^\n]*)(?:\n[^\n]*+)*?(?:\n\s*(?P=tag)\b|\Z)"""
_COMMENT_OR_HEREDOC = re.compile(rf"(?P<quoted>{_QUOTED})|{_COMMENT}|{_HEREDOC}", re.DOTALL)
_TOKEN = re.compile(rf"[&<>|]+|[();\n]|(?:{_QUOTED}|[^ \t\r\n();|&<>])++", re.DOTALL)
_QUOTED_PART = re.compile(_QUOTED, re.DOTALL)
_PREFIX = re.compile(r"\w+=.*|env|time|timeout|nice|sudo|\d+[smh]?", re.DOTALL)
# What may come before a test runner's name, as in `uv run python -m pytest`.
_LAUNCHER = re.compile(
    r"\w+=\S*|-\S*|[\d.]+[smh]?|env|time|timeout|nice|xvfb-run|bash|sh|do|then"
    r"|python[\d.]*|coverage|uv|poetry|hatch|npx|bundle|run|exec"
)
_TEST_RUNNER = re.compile(
    r"(?:py\.?test|unittest|nose(?:tests|2)|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest"
    r"|run_?tests\.(?:py|sh)|test_\w+\.py"
    r"|(?:go|cargo|npm|pnpm|yarn|mvnw?|gradlew?|make|dotnet|django(?:-admin)?|manage\.py|setup\.py) "
    r"(?:(?:-\S+|run) )*(?:test|tests|nextest|check))(?: |$)"
)


def split_commands(command: str) -> list[list[str]]:
    """The unquoted words of each simple command, from its program on. A redirection such as `>` is a word.

    Comments and the text of here-documents are dropped, and so are prefixes such as `A=1` and `timeout 60`.
    """
    commands: list[list[str]] = [[]]
    for token in _TOKEN.findall(without_heredocs(command).replace("\\\n", " ")):
        if not token.strip("();|&\n"):
            commands.append([])
        elif commands[-1] or not _PREFIX.fullmatch(token):
            commands[-1].append(unquoted(token))
    return [words for words in commands if words]


def without_heredocs(command: str) -> str:
    """And without comments."""
    if "<<" not in command and "#" not in command:
        return command
    return _COMMENT_OR_HEREDOC.sub(lambda found: found["quoted"] or found["rest_of_line"] or "", command)


def unquoted(word: str) -> str:
    return _QUOTED_PART.sub(_unquote, word)


@lru_cache(maxsize=4096)  # each request of an outside agent repeats all its commands
def runs_tests(command: str) -> bool:
    """Whether a well-known test runner is among the programs that a command starts."""
    return any(map(is_test_run, split_commands(command)))


def _unquote(found: re.Match[str]) -> str:
    return found[0][1:] if found[0].startswith("\\") else found[0][1:-1]


def is_test_run(words: list[str]) -> bool:
    # A word with spaces in it is a script or a message, as in `python -c "import a; a.b()"`.
    words = [word for word in words if len(word.split()) == 1]
    for index, word in enumerate(words):
        program = word.rpartition("/")[2]
        if word.endswith("bin/test") and not word.startswith("/usr"):  # sympy's and Zope's runner
            return True
        if _TEST_RUNNER.match(" ".join([program, *words[index + 1 : index + 6]])):
            return True
        if not (_LAUNCHER.fullmatch(word) or _LAUNCHER.fullmatch(program)):
            break
    return False
