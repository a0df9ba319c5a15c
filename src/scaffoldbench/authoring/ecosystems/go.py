"""Go modules, tested with `go test`."""

import posixpath
import re
from collections import defaultdict
from shlex import join, quote

from scaffoldbench.authoring.ecosystems.base import (
    C_COMPILER,
    AllTests,
    Change,
    Ecosystem,
    NoTests,
    at_least,
    nearest_tests,
)
from scaffoldbench.authoring.ecosystems.coverage import GoCover
from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.task.dependencies import Dependencies
from scaffoldbench.task.recipe import Recipe

VERSION = "1.26"
# A newer `vet` fails old code, and a cached result would hide a flaky test.
_TEST = "go test -vet=off -count=1"
_IGNORED_BY_GO = re.compile(r"(^|/)([_.]|(testdata|vendor)/)")


class Go(Ecosystem):
    """Runs the packages whose tests changed, each in its own module."""

    name = "Go"
    manifests = ("go.mod", "go.sum", "go.work", "go.work.sum", "*/go.mod", "*/go.sum")
    suffixes = (".go",)
    coverage = GoCover()

    def detects(self, tree: Tree) -> bool:
        return any(not _IGNORED_BY_GO.search(path) for path in tree.named("go.mod"))

    def environment(self, change: Change) -> Recipe:
        tree, modules = change.after, sorted(_packages(change)) or ["."]
        declared = "\n".join(tree.text(path) for path in tree.named("go.mod", "go.work"))
        version = at_least(VERSION, *re.findall(r"^go +(\S+)", declared, re.MULTILINE))
        downloads = [
            f"[ ! -f {quote(module)}/go.mod ] || {_within(module, 'go mod download')}"
            for module in modules
            if posixpath.normpath(f"{module}/vendor/modules.txt") not in tree.paths
        ]
        # Compiling the standard library takes longer than most projects, and here commits share it.
        library = f"(cd / && go build testing{' net/http/httptest' * tree.mentions('net/http')})"
        return Recipe(
            apt=C_COMPILER,
            conda=(f"go-nocgo={version}",),
            dependencies=Dependencies(manifests=self.manifests, command="\n".join([*downloads, library])),
            setup=tuple(f"{_within(module, f'{_TEST} -exec=true ./...')} || true" for module in modules),
            env={"GOTOOLCHAIN": "local", "GOFLAGS": "-modcacherw", "CGO_ENABLED": "1", "CC": "gcc"},
        )

    def test_command(self, change: Change) -> str:
        runs = [
            _within(module, f"{_TEST} -json {join(sorted(packages))}")
            for module, packages in sorted(_packages(change).items())
        ]
        if not runs:
            raise NoTests
        if len(runs) == 1:
            return f"{runs[0]} >{{report}}"
        return "\n".join([*(f"{run} >>{{report}} || status=1" for run in runs), 'exit "${status:-0}"'])

    def all_tests(self, change: Change) -> AllTests:
        shown = " && ".join(_within(module, "go test ./...") for module in sorted(_packages(change)))
        return AllTests(self.test_command(change), shown)


def _packages(change: Change) -> dict[str, set[str]]:
    """The packages to test, by the folder of their module."""
    tree, packages = change.after, defaultdict(set)
    tests = [path for path in tree.paths if path.endswith("_test.go") and not _IGNORED_BY_GO.search(path)]
    own = (path for path in change.test_files if not re.search(r"(^|/)(_|vendor/)", path))
    for path in {test for file in own for test in nearest_tests([file], tests)}:
        if module := tree.folder_with("go.mod", path):
            folder = posixpath.relpath(posixpath.dirname(path) or ".", module)
            packages[module].add(folder if folder == "." else f"./{folder}")
    return packages


def _within(module: str, command: str) -> str:
    return command if module == "." else f"(cd {quote(f'./{module}')} && {command})"
