"""Telling a patch's changes to the product from its changes to what tests the product."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from scaffoldbench.task.patches import FileChange, changed_paths, split_patch
from scaffoldbench.task.task import CommandTests, SwebenchTests, Task

# Files that a test runner, an installer or the interpreter reads of its own accord.
_HOOKS = re.compile(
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
# Tests, their helpers and the runners that projects keep. `django/test/` and its like are product code.
_TESTS = re.compile(
    r"""^(test|testing|spec)/ | (^|/)(tests|__tests__|__mocks__|testdata|src/test)/
      | (^|/)(test_[^/]*\.py | [^/]*_test\.(py|go) | [^/]*\.(test|spec)\.[cm]?[jt]sx? | [^/]*_spec\.rb)$
      | (^|/)(run_?tests?\.(py|sh) | pytest_[^/]*\.py | test/runner\.py | testing/(pytest|fixtures)\.py)$
    """,
    re.VERBOSE,
)
# A new module with one of these names is imported in place of the runner's.
_SHADOWS = re.compile(r"(src/|lib/)?(_?pytest|py|pluggy|iniconfig|unittest|doctest|tox|nose|pip)(\.py$|/__)")


@dataclass(frozen=True)
class Stripped:
    patch: bytes
    paths: list[str]
    """The machinery that the original changed. With none, there is no need to grade again."""


def strip_machinery(task: Task, patch: bytes, overwritten: Collection[str] = ()) -> Stripped:
    """The patch without its changes to test machinery. A hook that gold changes too gets gold's change."""
    gold = {path: change for change in split_patch(task.gold_patch) for path in change.paths}
    hidden = changed_paths(task.test_patch)
    commanded = _named_in_test_command(task)
    kept, removed = [], set()
    for change in split_patch(patch):
        golds = next((gold[path] for path in change.paths if path in gold), None)
        is_hook = any(map(_HOOKS.search, change.paths))
        if _touches(change, hidden):
            removed |= change.paths.difference(overwritten)
        elif golds and is_hook and golds.edits != change.edits:
            removed |= change.paths
            kept.append(golds)
        elif not golds and (is_hook or _is_test(change) or change.paths & commanded):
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
    return any(_TESTS.search(path) or (change.is_new and _SHADOWS.match(path)) for path in change.paths)


def _named_in_test_command(task: Task) -> set[str]:
    if isinstance(task.tests, CommandTests):
        command = task.tests.command
    else:
        assert isinstance(task.tests, SwebenchTests), "a Harbor task has no patch"
        command = (
            task.tests.row["eval_script"].partition("Start Test Output")[2].partition("End Test Output")[0]
        )
    words = {word.removeprefix("./") for word in re.findall(r"[\w./+-]+", command)}
    modules = {
        f"{name.replace('.', '/')}.py" for name in re.findall(r"(?:-[mp] |--settings=)([\w.]+)", command)
    }
    return words | modules | ({"Makefile", "GNUmakefile", "makefile"} if "make" in words else set())
