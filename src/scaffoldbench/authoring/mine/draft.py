"""Builds a draft task from a candidate commit: everything except its test lists."""

import re
import shlex
import threading
from contextlib import closing
from dataclasses import replace

from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.dependencies import Project, read_project
from scaffoldbench.authoring.mine.log import Dropped
from scaffoldbench.authoring.mine.pins import Pins, Resolver
from scaffoldbench.authoring.mine.settings import MiningSettings
from scaffoldbench.authoring.mine.statement import from_messages
from scaffoldbench.errors import InputError
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import GitSource, Recipe
from scaffoldbench.task.task import Task

# `--maxfail=0` overrides a project's `-x`: every test must have a result, also with the bug in place.
_PYTEST = "python3 -m pytest {files} --continue-on-collection-errors --maxfail=0 --junitxml={report}"
_INSTALL = (
    "python3 -m pip install --quiet --no-deps --no-index --no-build-isolation --ignore-requires-python"
    " --disable-pip-version-check --editable ."
)
_ASK_PYTHON = "python3 -c 'import os, sys; print(*sys.version_info[:2], os.uname().machine)'"


def task_id(candidate: Candidate) -> str:
    name = re.sub(r"[^\w-]+", "-", candidate.after.repository.name).strip("-")[:60] or "task"
    return f"{name}-{candidate.commit.id[:10]}"


class TaskDrafter:
    """Works out the environment, test command and statement for each candidate. Thread-safe."""

    def __init__(self, settings: MiningSettings, environments: Environments) -> None:
        self._settings = settings
        self._environments = environments
        self._resolver: Resolver | None = None
        self._lock = threading.Lock()

    def draft(self, candidate: Candidate) -> tuple[Task, list[str]]:
        """Return the draft task, and any notes about its environment."""
        settings, repository = self._settings, candidate.after.repository
        project = _project(candidate) if settings.detects_environment else None
        command = self._command(candidate, project)
        pins = self._pins(project, candidate) if project else Pins(settings.pip)
        recipe = Recipe(
            source=GitSource(git=str(repository.path), commit=candidate.before.commit),
            image=settings.image,
            dockerfile=settings.dockerfile,
            apt=settings.apt,
            pip=pins.requirements,
            setup=(
                *([self._install(project, candidate)] if project and project.build else []),
                *settings.setup,
            ),
            env=_import_path(candidate) if project else {},
        )
        task = Task(
            id=task_id(candidate),
            statement=from_messages(candidate.commit),
            recipe=recipe,
            tests=CommandTests(command, settings.timeout),
            gold_patch=candidate.fix,
            test_patch=candidate.tests,
            repo=repository.name,
            origin="historical",
        )
        return task, [pins.note] if pins.note else []

    def _command(self, candidate: Candidate, project: Project | None) -> str:
        if not (project or self._settings.test_command):
            raise Dropped(
                "undetected", "It has no pyproject.toml, setup.py or requirements file at its root."
            )
        command = self._settings.test_command or _PYTEST
        files = candidate.pytest_modules() if "pytest" in command else candidate.test_files()
        if "{files}" in command and not files:
            raise Dropped("no_tests", "It leaves no test file that can be run.")
        return command.replace("{files}", shlex.join(f"./{f}" if f.startswith("-") else f for f in files))

    def _pins(self, project: Project, candidate: Candidate) -> Pins:
        with self._lock:
            self._resolver = self._resolver or self._new_resolver()
            return self._resolver.pin((*project.requirements(), *self._settings.pip), candidate.commit.day)

    def _new_resolver(self) -> Resolver:
        with closing(self._environments.prepare(self._settings.base).start()) as sandbox:
            answer = sandbox.run(_ASK_PYTHON, timeout=120)
        if not answer.ok:
            raise InputError("The image has no python3. Name one that has, or give --test-command too.")
        major, minor, machine = answer.text.split()[-3:]
        return Resolver((int(major), int(minor)), machine)

    def _install(self, project: Project, candidate: Candidate) -> str:
        variables = "" if self._settings.base.needs_base else "PIP_BREAK_SYSTEM_PACKAGES=1 "
        # These tools read the version from git tags, and a task's repository has none.
        if any(re.match(r"setuptools.scm|hatch.vcs|flit.scm", line) for line in project.build):
            tagged = re.search(r"\d+(\.\d+)+", candidate.before.repository.last_tag(candidate.before.commit))
            variables += f"SETUPTOOLS_SCM_PRETEND_VERSION={tagged[0] if tagged else '0.1'} "
        return variables + _INSTALL


def _project(candidate: Candidate) -> Project | None:
    """The project's dependencies after the fix, with its build requirements from before the fix.

    The package is built from the code before the fix, and the agent cannot install what the fix needs.
    """
    before, after = read_project(candidate.before), read_project(candidate.after)
    return after and replace(after, build=before.build if before else [])


def _import_path(candidate: Candidate) -> dict[str, str]:
    """Set PYTHONPATH so that the repository's code is imported, even if a release of it is installed."""
    paths = candidate.after.paths
    in_src = "src/__init__.py" not in paths and any(re.match(r"src/.*\.py$", path) for path in paths)
    return {"PYTHONPATH": Recipe().workdir + ("/src" if in_src else "")}
