"""The scripts and modules that a test command runs, directly or through other scripts."""

import posixpath
import re
from collections.abc import Iterator

from scaffoldbench.context.shell_parser import split_commands
from scaffoldbench.grading.checkout import Checkout
from scaffoldbench.grading.log_errors import END, START
from scaffoldbench.navigation.paths import is_source, is_test
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.task import Task

_MAX_SCRIPTS = 20
_MAX_TEST_FILES = 200
_INTERPRETER = re.compile(r"(ba|da|z)?sh|source|\.|python[\d.]*|node|ruby|perl|php|tsx|ts-node")
_KEYWORDS = {"if", "then", "else", "elif", "do", "while", "!", "{", "exec", "xvfb-run", "uv", "poetry", "run"}
_LOADED_MODULE = re.compile(r"(?:-[mp] |--settings=)([\w.]+)")
_PRELOADED_FILE = re.compile(r"(?:--require|--import|--config|-r)[ =](\S+)")
# A program whose output the command goes on to use is what is being tested.
_CAPTURED = re.compile(
    r"[$<]\([^()]*\)|`[^`]*`|[^\n;&|]*(?:2>&1 *)?\|(?!\|)(?! *(?:tee|sed|cat)\b)"
    r"|[^\n;&|]*(?<![\d&])> *(?!/dev/|&|\S*(?:log|report))[^\s;&|]+"
)
# Tools that run the recipes of a file which the command does not name.
_RECIPES = {"make": "Makefile", "npm": "package.json", "yarn": "package.json", "pnpm": "package.json"}


def command_of_tests(task: Task) -> str:
    """A SWE-bench script also has set-up and the hidden tests in it. Markers enclose its test command."""
    return task.tests.command.split(START, 1)[-1].partition(END)[0]


def called_files(task: Task, checkout: Checkout) -> set[str]:
    """The hidden tests are not followed, since what they call is what they test."""
    called: set[str] = set()
    scripts = [("", command_of_tests(task))]
    while scripts and len(called) < _MAX_SCRIPTS:
        folder, script = scripts.pop()
        for name in _run_by(script):
            for path in {posixpath.normpath(posixpath.join(start, name)) for start in ("", folder)} - called:
                called.add(path)
                is_shell = path.endswith(".sh") or not is_source(path)
                if is_shell and path not in checkout.hidden:
                    scripts.append((posixpath.dirname(path), _as_shell(path, checkout.read(path))))
    return called


def judging_files(task: Task, checkout: Checkout) -> set[str]:
    """The hidden tests' files or, in a task that has none, the tests and scripts that its command names."""
    if checkout.hidden:
        return set(checkout.hidden)
    if task.carving:  # the repository's own tests judge it
        return {*[path for path in checkout.paths() if is_test(path) and is_source(path)][:_MAX_TEST_FILES]}
    named = filter(is_test, re.findall(r"[\w./+-]+", command_of_tests(task)))
    return {*named, *called_files(task, checkout)}.difference(changed_paths(task.gold_patch))


def _run_by(script: str) -> Iterator[str]:
    # `$(dirname "$0")/lib.sh` and `$HERE/lib.sh` are beside the script.
    script = re.sub(r'"?(\$\(dirname [^()]*\)|\$\{[^{}]*\}|\$\w+)"?/([\w./-]+)"?', r"./\2", script)
    script = _CAPTURED.sub(";", script)
    for module in _LOADED_MODULE.findall(script):
        yield f"{module.replace('.', '/')}.py"
    yield from filter(is_source, _PRELOADED_FILE.findall(script))
    for words in split_commands(script):
        program, *arguments = [word for word in words if word not in _KEYWORDS] or [""]
        if _INTERPRETER.fullmatch(posixpath.basename(program)):
            named = [word for word in arguments if not word.startswith("-")][:1]
            yield from named if {"-m", "-c", "-e"}.isdisjoint(arguments[:1]) else ()
        elif "/" in program and not program.startswith("/"):
            yield program
        elif program in _RECIPES:
            yield _RECIPES[program]


def _as_shell(path: str, text: str) -> str:
    """The shell code in a file. Of a `package.json`, that is its scripts."""
    if path.endswith(".json"):
        return "\n".join(re.findall(r'"(?:pre|post)?test[^"]*": *"((?:[^"\\]|\\.)*)"', text))
    if path == "Makefile":
        return "\n".join(re.findall(r"^\t[@-]*(.*)", text, re.MULTILINE))
    return text if path.endswith(".sh") or re.match(r"#!.*sh\b", text) or "#!" not in text[:2] else ""
