"""Creates a task folder for `tasks new`, optionally from a change in a git repository."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from scaffoldbench.authoring.git import commit_id, git
from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically
from scaffoldbench.formatting import some
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.task.folder import FORMAT_VERSION, GOLD_PATCH, SETTINGS, STATEMENT, TEST_PATCH, read_suite
from scaffoldbench.task.patches import changed_paths, split_patch

_LABELS = """\
category = ""  # any word, such as parsing
difficulty = ""  # such as easy, medium or hard
origin = "historical"  # or "seeded", for a bug that seed.patch plants
"""
_OWN_FOLDER = """\
[source]
path = "repo"  # or `git` and `commit`, or `sdist` and `sha256`
"""
_ENVIRONMENT = """\
[environment]
# Debian with Python, unless you name an `image` or a `dockerfile`.
apt = []
pip = ["pytest"]  # pin versions, so that the task still works next year
setup = []  # commands run once in the repository, with no network
env = { PYTHONPATH = "src:." }
"""
_COMMAND = """\
# The command writes JUnit XML to {report}. With no {report}, its exit code is the verdict.
command = %s
"""
_LISTS = """\
# `scaffoldbench tasks check` fills these in.
fail_to_pass = []
pass_to_pass = []
"""


@dataclass(frozen=True)
class FixWithTests:
    """A change in a git repository, split into the fix and its tests."""

    repository: Path
    base_commit: str
    fix: bytes
    tests: bytes
    left_out: tuple[str, ...] = ()
    """Untracked files that are not tests."""


def split_change(patch: bytes) -> tuple[bytes, bytes]:
    """Split a patch into its changes to non-test files and its changes to tests."""
    fix, tests = bytearray(), bytearray()
    for change in split_patch(patch):
        (tests if any(map(is_test, change.paths)) else fix).extend(bytes(change))
    return bytes(fix), bytes(tests)


def read_change(repository: Path, fix_commit: str | None, *, suite: Path) -> FixWithTests:
    """Read a commit's change or, with no commit, the uncommitted changes. The repository is not modified."""
    top = Path(os.fsdecode(git(repository, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    # Plumbing commands ignore the user's settings for `git diff`.
    if fix_commit:
        fixed = commit_id(top, fix_commit)
        base = commit_id(top, f"{fixed}^", otherwise=f"`{fix_commit}` has no parent to start the task from")
        return FixWithTests(
            top, base, *split_change(git(top, "diff-tree", "--patch", "--binary", base, fixed))
        )
    base = commit_id(top, "HEAD")
    patch = git(top, "diff-index", "--patch", "--binary", base)
    left_out = []
    for name in map(os.fsdecode, git(top, "ls-files", "--others", "--exclude-standard", "-z").split(b"\0")):
        if not name or "__pycache__/" in name or (suite != top and (top / name).is_relative_to(suite)):
            continue
        if is_test(name) and (top / name).is_file():
            plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
            patch += git(top, "diff", "--no-index", "--binary", *plain, "--", os.devnull, name, success=1)
        else:
            left_out.append(name)
    return FixWithTests(top, base, *split_change(patch), tuple(left_out))


def create_task_folder(folder: Path, change: FixWithTests | None, command: str | None) -> list[str]:
    """Create the folder, and return lines that tell the user what is in it and what is left to do."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose another name, or remove it.")
    inherited = read_suite(folder.resolve().parent)
    fix, tests = (change.fix, change.tests) if change else (b"", b"")
    needs_source = not change and "source" not in inherited
    if not command and "command" not in inherited.get("tests", {}):
        command = _pytest_command(tests)

    labels = f"format_version = {FORMAT_VERSION}\n"
    if change:
        labels += f"repo = {_toml(change.repository.name)}\n"
    sections = [
        labels + _LABELS,
        _git_source(change, folder) if change else _OWN_FOLDER if needs_source else "",
        "" if "environment" in inherited else _ENVIRONMENT,
        "[tests]\n" + (_COMMAND % _toml(command) if command else "") + _LISTS,
    ]
    settings = "\n".join(filter(None, sections)).encode()
    for name, content in {STATEMENT: b"", GOLD_PATCH: fix, TEST_PATCH: tests, SETTINGS: settings}.items():
        write_atomically(folder / name, content)

    todo = {
        STATEMENT: "describe the symptom here, as a user would, and not the fix",
        GOLD_PATCH: f"changes {some(changed_paths(fix))}" if fix else "save the fix here, from `git diff`",
        TEST_PATCH: f"changes {some(changed_paths(tests))}"
        if tests
        else "save the hidden tests here, likewise",
        SETTINGS: "check that the environment and the test command suit the project",
    }
    if needs_source:
        (folder / "repo").mkdir()
        todo["repo/"] = "put the code here, with the bug in it"
    lines = [f"Made {folder}:", *(f"  {name:<22}{advice}" for name, advice in todo.items())]
    if change and change.left_out:
        lines.append(f"Left out, as untracked (`git add -N` takes a file in): {some(change.left_out)}")
    return [*lines, f"Then run: scaffoldbench tasks check {shlex.quote(str(folder))}"]


def _pytest_command(tests: bytes) -> str:
    kept = (change for change in split_patch(tests) if b"+++ /dev/null\n" not in change.lines)
    files = sorted(p for c in kept for p in c.paths if re.search(r"(^|/)test_[^/]*\.py$|_test\.py$", p))
    return " ".join(["python -m pytest", *map(shlex.quote, files), "--junitxml={report}"])


def _git_source(change: FixWithTests, folder: Path) -> str:
    # A task kept inside its repository names it by a relative path, which works in every clone.
    inside = folder.resolve().is_relative_to(change.repository)
    path = os.path.relpath(change.repository, folder.resolve()) if inside else str(change.repository)
    return f'[source]\ngit = {_toml(path)}\ncommit = "{change.base_commit}"\n'


def _toml(text: str) -> str:
    return tomlkit.string(text).as_string()
