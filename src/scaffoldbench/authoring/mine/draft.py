"""Builds a draft task from a candidate commit: everything except its test lists."""

import re
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from scaffoldbench.authoring.ecosystems.base import arguments
from scaffoldbench.authoring.ecosystems.python import INSTALL, pytest_modules
from scaffoldbench.authoring.ecosystems.python_pins import Pins, Resolver
from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.settings import MiningSettings
from scaffoldbench.authoring.mine.statement import from_commit
from scaffoldbench.errors import InputError
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import GitSource, Recipe
from scaffoldbench.task.task import Task

_ASK_PYTHON = "python3 -c 'import os, sys; print(*sys.version_info[:2], os.uname().machine)'"


class Draft(NamedTuple):
    """A task without its test lists, and what to note about its environment."""

    task: Task
    note: str = ""


def task_id(candidate: Candidate) -> str:
    name = re.sub(r"[^\w-]+", "-", candidate.change.after.repository.name).strip("-")[:60] or "task"
    return f"{name}-{candidate.commit.id[:10]}"


class TaskDrafter:
    """Adds the user's options to what a candidate's ecosystem says of it. Thread-safe."""

    def __init__(self, settings: MiningSettings, environments: Environments) -> None:
        self._settings = settings
        self._environments = environments
        self._resolver: Resolver | None = None
        self._lock = threading.Lock()

    def drafts(self, candidate: Candidate) -> Iterator[Draft]:
        """The best draft, and then those to try if its environment cannot be built."""
        settings, ecosystem, change = self._settings, candidate.ecosystem, candidate.change
        given = self._given_command(candidate)
        command = given or ecosystem.test_command(change)
        recipe = ecosystem.environment(change) if settings.detects_environment else Recipe()
        yield self._draft(candidate, recipe, command)
        if recipe.dependencies and (fallback := ecosystem.fallback(change)):
            note = f"Its dependencies could not be fetched, so it runs on {fallback.uses}."
            yield self._draft(candidate, fallback.recipe, given or fallback.command or command, note)
        if given and recipe.conda:  # --apt may bring all that the command needs
            note = f"Its {ecosystem.name} environment could not be built, so it has only the options' own."
            yield self._draft(candidate, Recipe(), given, note)

    def _given_command(self, candidate: Candidate) -> str:
        command, change = self._settings.test_command or "", candidate.change
        if "{files}" not in command:
            return command
        return command.replace(
            "{files}", arguments(pytest_modules(change) if "pytest" in command else change.test_files)
        )

    def _draft(self, candidate: Candidate, detected: Recipe, command: str, note: str = "") -> Draft:
        settings, change, repository = self._settings, candidate.change, candidate.change.after.repository
        pins = self._pins((*detected.pip, *settings.pip), candidate) if detected.pip else Pins(settings.pip)
        if not settings.base.needs_base:  # the user's image has the toolchain, and may guard its Python
            setup = (f"PIP_BREAK_SYSTEM_PACKAGES=1 {s}" if INSTALL in s else s for s in detected.setup)
            detected = detected.model_copy(update={"apt": (), "conda": (), "setup": tuple(setup)})
        options = {
            "source": GitSource(git=str(repository.path), commit=change.before.commit),
            "image": settings.image,
            "dockerfile": settings.dockerfile,
            "apt": tuple(dict.fromkeys((*detected.apt, *settings.apt))),
            "pip": pins.requirements,
            "setup": (*detected.setup, *settings.setup),
        }
        task = Task(
            id=task_id(candidate),
            statement=from_commit(candidate),
            recipe=detected.model_copy(update=options).for_patches(change.fix, change.tests),
            tests=CommandTests(command, settings.timeout, change.inline),
            gold_patch=change.fix,
            test_patch=change.tests,
            repo=repository.name,
            origin="historical",
        )
        return Draft(task, note or pins.note)

    def _pins(self, requirements: tuple[str, ...], candidate: Candidate) -> Pins:
        with self._lock:
            self._resolver = self._resolver or self._new_resolver()
            return self._resolver.pin(requirements, candidate.commit.day)

    def _new_resolver(self) -> Resolver:
        with closing(self._environments.prepare(self._settings.base).start()) as sandbox:
            answer = sandbox.run(_ASK_PYTHON, timeout=120)
        if not answer.ok:
            raise InputError("The image has no python3. Name one that has, or give --test-command too.")
        major, minor, machine = answer.text.split()[-3:]
        return Resolver((int(major), int(minor)), machine)
