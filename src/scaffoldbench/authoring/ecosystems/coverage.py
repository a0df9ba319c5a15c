"""Measuring which lines a project's tests run, with each language's own tool."""

import json
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.task.recipe import Recipe


class Line(NamedTuple):
    """A line that can be run. A report may give it more than once."""

    path: str
    number: int
    ran: bool


class CoverageTool(ABC):
    """Its shell code runs in the repository, before and after any test command. `$scratch` is a folder."""

    start = ""
    """Turns measuring on."""
    only_load = ""
    """Makes the test command load the code and run no test. Empty if loading runs none of it."""
    report: str
    """Prints what `lines` reads."""
    libraries: str
    """Prints the folders outside the repository that hold source code in this language, one a line."""

    def added_to(self, recipe: Recipe) -> Recipe:
        return recipe

    @abstractmethod
    def lines(self, report: str, tree: Tree) -> Iterator[Line]: ...


class CoveragePy(CoverageTool):
    """Starts in every Python process, and ignores the project's settings, which may exclude code."""

    start = r"""
printf '%s\n' '[run]' "source = $PWD" "data_file = $scratch/data" 'parallel = true' \
    'disable_warnings = no-data-collected, couldnt-parse' \
    '[report]' 'exclude_lines = (?!)' 'ignore_errors = true' >"$scratch/rc"
echo 'import coverage; coverage.process_startup()' >"$scratch/sitecustomize.py"
# pytest-cov would pause this measurement for its own.
if python3 -c 'import pytest_cov' 2>/dev/null; then export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --no-cov"; fi
export COVERAGE_PROCESS_START=$scratch/rc PYTHONPATH=$scratch${PYTHONPATH:+:$PYTHONPATH}
"""
    only_load = 'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --collect-only"'
    report = """
export COVERAGE_RCFILE=$scratch/rc
python3 -I -m coverage combine --quiet && python3 -I -m coverage json --quiet -o "$scratch/json" &&
cat "$scratch/json"
"""
    libraries = r"""python3 -I -c 'import sys; print(*sys.path, sep="\n")'"""

    def added_to(self, recipe: Recipe) -> Recipe:
        has_it = any(re.match(r"coverage(?![\w.-])", requirement) for requirement in recipe.pip)
        return recipe if has_it else recipe.model_copy(update={"pip": (*recipe.pip, "coverage")})

    def lines(self, report: str, tree: Tree) -> Iterator[Line]:
        for path, file in json.loads(report)["files"].items():
            yield from (Line(path, number, ran=True) for number in file["executed_lines"])
            yield from (Line(path, number, ran=False) for number in file["missing_lines"])


class GoCover(CoverageTool):
    """`go test -coverprofile`, which writes a profile in each module that it is run in."""

    start = 'export GOFLAGS="$GOFLAGS -coverpkg=./... -coverprofile=.scaffoldbench.cover"'
    only_load = 'export GOFLAGS="$GOFLAGS -run=^$"'
    report = "find . -name .scaffoldbench.cover -exec cat {} +"
    libraries = 'echo "$(go env GOROOT)/src/"; go env GOMODCACHE'

    def lines(self, report: str, tree: Tree) -> Iterator[Line]:
        folders = {
            module: posixpath.dirname(path)
            for path in tree.named("go.mod")
            for module in re.findall(r'^module\s+"?([^\s"]+)', tree.text(path), re.MULTILINE)
        }
        # Each test program lists every block.
        blocks: dict[tuple[str, str], bool] = {}
        for file, place, count in re.findall(r"^(.+):([\d.,]+) [1-9]\d* (\d+)$", report, re.MULTILINE):
            blocks[file, place] = blocks.get((file, place), False) or count != "0"
        for (file, place), ran in blocks.items():
            if module := max((name for name in folders if file.startswith(f"{name}/")), key=len, default=""):
                path = posixpath.join(folders[module], file.removeprefix(f"{module}/"))
                first, last = (int(end.partition(".")[0]) for end in place.split(","))
                # A block starts on the line of its opening brace, and may end on that of the next block's.
                yield from (Line(path, number, ran) for number in range(min(first + 1, last), last + 1))


class Gcov(CoverageTool):
    """GCC's, for a build that takes its flags from the environment."""

    report = 'pwd -P; find "$PWD" -name "*.gcda" -exec gcov --json-format --stdout {} +'
    libraries = "echo /usr/include; echo /usr/local/include; echo ~/.fetched"

    def added_to(self, recipe: Recipe) -> Recipe:
        flags = {name: f"{recipe.env.get(name, '')} --coverage" for name in ("CFLAGS", "CXXFLAGS")}
        return recipe.model_copy(update={"env": recipe.env | flags})

    def lines(self, report: str, tree: Tree) -> Iterator[Line]:
        root, *objects = report.splitlines()
        for found in map(json.loads, filter(None, objects)):
            for file in found["files"]:
                path = posixpath.relpath(
                    posixpath.join(found["current_working_directory"], file["file"]), root
                )
                yield from (Line(path, line["line_number"], line["count"] > 0) for line in file["lines"])
