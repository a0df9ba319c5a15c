"""`Ecosystem`, which each language implements, and `Change`, which it is asked about."""

import posixpath
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from typing import NamedTuple

from scaffoldbench.authoring.ecosystems.coverage import CoverageTool
from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.task.recipe import Recipe

C_COMPILER = ("gcc", "libc6-dev")


class Undetected(Exception):
    """The project's files do not say how to build or test it."""


class NoTests(Exception):
    """The change leaves no test that the project's test runner can be given."""


@dataclass(frozen=True)
class Change:
    """A change to a repository, split into the fix and its tests."""

    before: Tree
    after: Tree
    day: date
    fix: bytes
    tests: bytes
    test_files: tuple[str, ...]
    """The files with tests or test data that it adds or changes."""
    inline: tuple[str, ...]
    """Those of them that are source files."""


class Fallback(NamedTuple):
    """How to test a project whose own dependencies cannot be fetched."""

    recipe: Recipe
    uses: str
    """What takes their place, for a note in the log."""
    command: str = ""
    """Empty if the usual one will do."""


class AllTests(NamedTuple):
    """How to run a project's whole test suite."""

    command: str
    """Writes each test's result to `{report}`."""
    shown: str
    """As a person would type it."""


class Ecosystem:
    """How the projects of one language are built and tested. This class itself stands for an unknown one.

    Its methods read a repository's files, and never run them.
    """

    name = ""
    markers: tuple[str, ...] = ()
    """A project has one of these files at its root."""
    manifests: tuple[str, ...] = ()
    """Patterns for the files that declare and lock dependencies."""
    suffixes: tuple[str, ...] = ()
    test_pattern = ""
    """Matches the paths of its tests, where the conventions of all languages do not."""
    builds_from_manifests = True
    """Whether a test that needs a new dependency, or is itself new, may have to be named in a manifest."""
    coverage: CoverageTool | None = None
    """Without one, and without `all_tests`, its projects cannot be carved."""

    def detects(self, tree: Tree) -> bool:
        return not tree.paths.isdisjoint(self.markers)

    def is_manifest(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self.manifests)

    def is_test(self, path: str) -> bool:
        return is_test(path) or bool(self.test_pattern and re.search(self.test_pattern, path))

    def with_tests_of(self, path: str, ours: Tree, theirs: Tree) -> bytes | None:
        """Our version of a source file with the tests that theirs has inside it, if those differ."""
        return None

    def environment(self, change: Change) -> Recipe:
        """The toolchain, the dependency step, and the setup that compiles the project. It has no source."""
        return Recipe()

    def test_command(self, change: Change) -> str:
        """A command that runs the change's tests, and writes each one's result to `{report}`."""
        raise Undetected("No manifest of a known language is at the repository's root.")

    def all_tests(self, change: Change) -> AllTests:
        """For a change whose `test_files` are all the project's."""
        raise NoTests

    def fallback(self, change: Change) -> Fallback | None:
        return None


def arguments(paths: Iterable[str]) -> str:
    """Paths as the words of a command. Raises `NoTests` if there are none."""
    if words := shlex.join(f"./{path}" if path.startswith("-") else path for path in paths):
        return words
    raise NoTests


def nearest_tests(changed: Iterable[str], runnable: Iterable[str]) -> list[str]:
    """The changed files that can be run or, if only data and helpers changed, the tests nearest to them."""
    # An example's tests need the example installed.
    touched, tests = {path for path in changed if not re.match("(docs?|examples?)/", path)}, set(runnable)

    def beside(path: str) -> list[str]:
        while path:
            path = posixpath.dirname(path)
            if found := [test for test in tests if posixpath.dirname(test) == path]:
                return found
        return []

    return sorted(touched & tests or {test for path in touched for test in beside(path)})


def ignoring(*patterns: str) -> str:
    """A setup command that keeps what a build writes out of the agent's patch."""
    return f"printf '%s\\n' {shlex.join(patterns)} >>.git/info/exclude"


def at_least(version: str, *wanted: str) -> str:
    """The highest of these versions, as major and minor number. What is no version is ignored."""
    found = (re.match(r"(\d{1,4})\.(\d{1,4})", each) for each in (version, *wanted))
    return "{}.{}".format(*max((int(match[1]), int(match[2])) for match in found if match))
