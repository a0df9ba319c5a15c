"""What the words of one shell command say: which program it runs, and what that prints."""

import math
import posixpath
import re
from collections.abc import Sequence

from scaffoldbench.context.actions import READERS

Words = Sequence[str]

_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
_LINE_COUNT = re.compile(r"(?:^| )(?:-n ?|--lines[= ]|-)(\d{1,9})(?: |$)")
_COMMIT_COUNT = re.compile(r"(?:^| )(?:-n ?|--max-count=|-)(\d{1,9})(?: |$)")
_LINE_RANGE = re.compile(r"(\d{1,9})(?:,(\d{1,9}))?p")

_WRAPPERS: dict[str, tuple[str, int]] = {
    **dict.fromkeys(("nohup", "setsid", "exec", "command", "builtin", "unbuffer", "bunx"), ("", 0)),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "pipx run", "pixi run"), ("", 0)),
    **dict.fromkeys(("bundle exec", "npm exec", "pnpm exec", "yarn exec"), ("", 0)),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), ("-n --name -p --prefix --cwd", 0)),
    **dict.fromkeys(
        ("uv run", "uvx"), ("--with --python -p --project --directory --extra --group --from", 0)
    ),
    "coverage run": ("--source --rcfile --include --omit", 0),
    "env": ("-u -C", 0),
    "ionice": ("-c -n", 0),
    "nice": ("-n", 0),
    "npx": ("-p --package", 0),
    "stdbuf": ("-i -o -e", 0),
    "sudo": ("-u -g", 0),
    "time": ("-f -o", 0),
    "xargs": ("-I -n -P -L -d -a -s -E", 0),
    "xvfb-run": ("-s -n", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "taskset": ("", 1),
    "flock": ("-w", 1),
}
"""Programs that run another: their options that take a value, and how many operands precede the command."""

_SHELLS = {"bash", "sh", "zsh", "dash"}
_WITH_SUBCOMMANDS = {"git", "go", "cargo", "npm"}
_SILENT = {
    *("cd", "pushd", "popd", "source", ".", "set", "export", "unset", "true", "false", ":", "test", "["),
    *("exit", "return", "break", "continue", "wait", "sleep", "read", "shift", "trap", "kill", "pkill"),
    *("mkdir", "rmdir", "rm", "cp", "mv", "ln", "touch", "chmod", "chown", "ulimit", "umask", "shopt"),
    *("conda activate", "git add", "git apply", "git restore", "git rm", "git mv"),
}
"""They print nothing unless they fail."""
_ONE_LINE = {"pwd", "which", "date", "whoami", "wc", "git checkout", "git switch", "git rev-parse"}
_LABELS = {"echo", "printf"}
_TAKES_A_SCRIPT = {"sed", "awk", "grep", "egrep", "rg", "jq"}
_FILTERS = {*READERS, *_TAKES_A_SCRIPT, "sort", "uniq", "cut", "tr", "tee", "tac", "column", "wc", "more"}


def unwrapped(words: Words) -> Words:
    """The command that is left without assignments and wrappers, such as `nohup`, `uv run` or `python -m`."""
    while words:
        name = posixpath.basename(words[0])
        wrapper = name if name in _WRAPPERS else f"{name} {words[1]}" if words[1:] else ""
        if _ASSIGNMENT.fullmatch(words[0]):
            rest = words[1:]
        elif wrapper in _WRAPPERS and words[:2] != ["command", "-v"]:
            valued, operands = _WRAPPERS[wrapper]
            rest = _after_options(words[len(wrapper.split()) :], valued.split())[operands:]
        elif name == "find" and "-exec" in words and "-print" not in words:
            rest = words[words.index("-exec") + 1 :]
        elif _PYTHON.fullmatch(name):
            rest = _after_options(words[1:], ("-W", "-X"))
            rest = rest if words[-len(rest) - 1] == "-m" else ()
        else:
            break
        if not rest:
            break
        words = rest
    if not words or not (name := posixpath.basename(words[0])):
        return words
    is_the_repositorys = name in _SILENT and not words[0].startswith("/")  # such as sympy's `bin/test`
    return words if is_the_repositorys else [name, *words[1:]]


def runs_on_each(words: Words) -> bool:
    """Whether it runs a program on each of many files, which then reads those and not a pipe."""
    return "xargs" in words or "-exec" in words


def inner_script(words: Words) -> str | None:
    """The script of `bash -c` or `eval`."""
    if words[0] == "eval":
        return " ".join(words[1:])
    if words[0] in _SHELLS and (rest := _after_options(words[1:], ("-o",))):
        return rest[0] if re.fullmatch(r"-[a-z]*c[a-z]*", words[-len(rest) - 1]) else None
    return None


def program_name(words: Words) -> str:
    """Such as `pytest`, `python` or `git diff`."""
    if words[0] in _WITH_SUBCOMMANDS or words[:2] == ["conda", "activate"]:
        return " ".join([words[0], *_after_options(words[1:], ("-C", "-c"))[:1]])
    return "python" if _PYTHON.fullmatch(words[0]) else words[0]


def is_silent(name: str, words: Words) -> bool:
    return name in _SILENT or (
        name in ("grep", "egrep", "rg") and any(re.match("-[a-z]*q", w) for w in words)
    )


def is_label(name: str) -> bool:
    """Whether it prints the agent's own words, as between the outputs of other commands."""
    return name in _LABELS


def is_filter(name: str) -> bool:
    """Whether, in a pipeline, it passes on a part of what it is given."""
    return name in _FILTERS


def operands(words: Words) -> Words:
    """The arguments that may be files."""
    plain = [word for word in words[1:] if not word.startswith("-")]
    return plain[1:] if words[0] in _TAKES_A_SCRIPT else plain


def most_lines(name: str, words: Words) -> float:
    """How many lines it prints at most, where its arguments say."""
    if name in _ONE_LINE or words[1:] == ["--version"]:
        return 1
    if name in ("head", "tail"):
        text = " ".join(words[1:])
        if count := _LINE_COUNT.search(text):
            return math.inf if "-n -" in text else int(count[1])
        return math.inf if re.search(r"[-+]", text.partition(" ")[0]) else 10
    if name == "git log" and "--oneline" in words and (count := _COMMIT_COUNT.search(" ".join(words))):
        return int(count[1])
    if (
        name == "sed"
        and "-n" in words
        and (lines := next(filter(None, map(_LINE_RANGE.fullmatch, words)), None))
    ):
        return max(1, int(lines[2] or lines[1]) - int(lines[1]) + 1)
    return math.inf


def _after_options(words: Words, valued: Sequence[str]) -> Words:
    index = 0
    while index < len(words) and words[index].startswith("-") and words[index] != "-":
        index += 2 if words[index] in valued else 1
    return words[index:]
