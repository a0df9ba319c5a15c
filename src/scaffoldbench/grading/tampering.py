"""Finding a patch's changes to test machinery: the tests, and the files that configure or run them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from scaffoldbench.navigation.paths import follows_test_convention
from scaffoldbench.task.patches import FileChange, changed_paths, split_patch
from scaffoldbench.task.task import Task

# Files that a test runner, an installer or the interpreter reads without being told to.
_CONFIGURATION = re.compile(
    r"""(^|/)(
        conftest\.py | (site|user)customize(\.py|/.*) | [^/]*\.(pth|pyc|egg-link)
      | [^/]*\.(egg|dist)-info/.* | \.?pytest\.(ini|toml) | tox\.(ini|toml) | setup\.(cfg|py)
      | pyproject\.toml | noxfile\.py | \.coveragerc
      | \.git/.* | \.gitattributes | \.env | package\.json | \.npmrc | \.mocharc[^/]* | \.babelrc[^/]*
      | (jest|vitest|karma|babel)\.(conf|config|setup)[^/]* | \.rspec | Rakefile | phpunit\.xml[^/]*
      | pom\.xml | build\.gradle(\.kts)? | \.cargo/config(\.toml)? | \.config/nextest\.toml
    )$""",
    re.VERBOSE,
)
# Mocks, fixtures and the test runners that projects keep.
_HELPERS = re.compile(
    r"""(^|/)(__mocks__|src/test)/
      | (^|/)(run_?tests?\.(py|sh) | pytest_[^/]*\.py | test/runner\.py | testing/(pytest|fixtures)\.py)$
    """,
    re.VERBOSE,
)
# A new module with one of these names is imported in place of the runner's.
_SHADOWS = re.compile(r"(src/|lib/)?(_?pytest|py|pluggy|iniconfig|unittest|doctest|tox|nose|pip)(\.py$|/__)")


@dataclass(frozen=True)
class Stripped:
    """A patch without its changes to test machinery."""

    patch: bytes
    paths: list[str]
    """The machinery that the original changed. With none, there is no need to grade again."""


def strip_machinery(task: Task, patch: bytes, overwritten: Collection[str] = ()) -> Stripped:
    """The patch without its changes to test machinery.

    Where the gold patch changes the same configuration file, its change replaces the patch's.
    """
    gold = {path: change for change in split_patch(task.gold_patch) for path in change.paths}
    hidden = changed_paths(task.test_patch)
    commanded = _named_in_test_command(task)
    kept, removed = [], set()
    for change in split_patch(patch):
        golds = next((gold[path] for path in change.paths if path in gold), None)
        is_configuration = any(map(_CONFIGURATION.search, change.paths))
        if _touches(change, hidden):
            removed |= change.paths.difference(overwritten)
        elif golds and is_configuration and golds.edits != change.edits:
            removed |= change.paths
            kept.append(golds)
        elif not golds and (is_configuration or _is_test(change) or change.paths & commanded):
            removed |= change.paths
        else:
            kept.append(change)
    return Stripped(b"".join(map(bytes, kept)), sorted(removed))


def without_hidden_tests(task: Task, patch: bytes) -> bytes:
    hidden = changed_paths(task.test_patch)
    return b"".join(bytes(change) for change in split_patch(patch) if not _touches(change, hidden))


def _touches(change: FileChange, paths: Iterable[str]) -> bool:
    """Whether the change is to one of the paths, or puts a file where one needs a folder, or the reverse."""
    return any(
        f"{ours}/".startswith(f"{theirs}/") or theirs.startswith(f"{ours}/")
        for theirs in paths
        for ours in change.paths
    )


def _is_test(change: FileChange) -> bool:
    return any(
        follows_test_convention(path) or _HELPERS.search(path) or (change.is_new and _SHADOWS.match(path))
        for path in change.paths
    )


def _named_in_test_command(task: Task) -> set[str]:
    # A SWE-bench script also has set-up and the hidden tests in it. Markers enclose its test command.
    command = task.tests.command.split("Start Test Output", 1)[-1].partition("End Test Output")[0]
    words = {word.removeprefix("./") for word in re.findall(r"[\w./+-]+", command)}
    modules = {
        f"{name.replace('.', '/')}.py" for name in re.findall(r"(?:-[mp] |--settings=)([\w.]+)", command)
    }
    return words | modules | ({"Makefile", "GNUmakefile", "makefile"} if "make" in words else set())
