"""Python projects, tested with pytest."""

import re
from dataclasses import replace

from scaffoldbench.authoring.ecosystems.base import AllTests, Change, Ecosystem, arguments, nearest_tests
from scaffoldbench.authoring.ecosystems.coverage import CoveragePy
from scaffoldbench.authoring.ecosystems.python_project import is_manifest, read_project
from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.task.recipe import Recipe

INSTALL = (
    "python3 -m pip install --quiet --no-deps --no-index --no-build-isolation --ignore-requires-python"
    " --disable-pip-version-check --editable ."
)
# `--maxfail=0` overrides a project's `-x`: every test must have a result, also with the bug in place.
_OPTIONS = "--continue-on-collection-errors --maxfail=0 --junitxml={report}"
_PYTEST_MODULE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$")


class Python(Ecosystem):
    """Its requirements are not pinned here. Mining pins them with `python_pins.py`."""

    name = "Python"
    suffixes = (".py",)
    builds_from_manifests = False
    coverage = CoveragePy()

    def detects(self, tree: Tree) -> bool:
        return any(map(is_manifest, tree.paths))

    def environment(self, change: Change) -> Recipe:
        # The package is built from the code before the fix, and the agent cannot install what the fix needs.
        project = replace(read_project(change.after), build=read_project(change.before).build)
        paths = change.after.paths
        in_src = "src/__init__.py" not in paths and any(re.match(r"src/.*\.py$", path) for path in paths)
        return Recipe(
            pip=project.requirements(),
            setup=(_version_variable(project.build, change.before) + INSTALL,) if project.build else (),
            # So that the repository's code is imported, even if a release of it is installed.
            env={"PYTHONPATH": Recipe().workdir + ("/src" if in_src else "")},
        )

    def test_command(self, change: Change) -> str:
        return f"python3 -m pytest {arguments(pytest_modules(change))} {_OPTIONS}"

    def all_tests(self, change: Change) -> AllTests:
        # Hundreds of full tracebacks would take longer to print than the tests take to run.
        return AllTests(
            f"python3 -m pytest --tb=line {_OPTIONS}", "python3 -m pytest --continue-on-collection-errors"
        )


def pytest_modules(change: Change) -> list[str]:
    """The test modules that it changes or, if it changes only test data, the nearest ones."""
    return nearest_tests(change.test_files, filter(_PYTEST_MODULE.search, change.after.paths))


def _version_variable(build: list[str], tree: Tree) -> str:
    """Some build tools read the version from git tags, and a task's repository has none."""
    if not any(re.match(r"setuptools.scm|hatch.vcs|flit.scm", line) for line in build):
        return ""
    tagged = re.search(r"\d+(\.\d+)+", tree.repository.last_tag(tree.commit))
    return f"SETUPTOOLS_SCM_PRETEND_VERSION={tagged[0] if tagged else '0.1'} "
