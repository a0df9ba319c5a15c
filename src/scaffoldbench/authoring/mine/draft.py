"""Builds a draft task from a candidate commit: everything except its test lists."""

from collections.abc import Iterator
from typing import NamedTuple

from scaffoldbench.authoring.ecosystems.base import arguments
from scaffoldbench.authoring.ecosystems.python import pytest_modules
from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.settings import MiningSettings
from scaffoldbench.authoring.mine.statement import from_commit
from scaffoldbench.authoring.output import name_in_ids
from scaffoldbench.authoring.recipes import RecipeMaker
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import GitSource, Recipe
from scaffoldbench.task.task import Task


class Draft(NamedTuple):
    """A task without its test lists, and what to note about its environment."""

    task: Task
    note: str = ""


def task_id(candidate: Candidate) -> str:
    name = name_in_ids(candidate.change.after.repository.name)
    return f"{name}-{candidate.commit.id[:10]}"


class TaskDrafter:
    """Adds the user's options to what a candidate's ecosystem says of it. Thread-safe."""

    def __init__(self, settings: MiningSettings, environments: Environments) -> None:
        self._settings = settings
        self._recipes = RecipeMaker(settings, environments)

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
        source = GitSource(git=str(repository.path), commit=change.before.commit)
        recipe, warning = self._recipes.completed(detected, source, candidate.commit.day)
        task = Task(
            id=task_id(candidate),
            statement=from_commit(candidate),
            recipe=recipe.for_patches(change.fix, change.tests),
            tests=CommandTests(command, settings.timeout, change.inline),
            gold_patch=change.fix,
            test_patch=change.tests,
            repo=repository.name,
            origin="historical",
        )
        return Draft(task, note or warning)
