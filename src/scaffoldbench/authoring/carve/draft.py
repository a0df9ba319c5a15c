"""A project's environment and test command, as a task from which nothing is removed yet."""

from typing import NamedTuple

from scaffoldbench.authoring.carve.project import Project
from scaffoldbench.authoring.ecosystems.base import AllTests, Change, Ecosystem, NoTests, Undetected
from scaffoldbench.authoring.ecosystems.detect import ECOSYSTEMS, ecosystem_of
from scaffoldbench.authoring.recipes import BuildSettings, RecipeMaker
from scaffoldbench.errors import InputError
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.hidden_tests import CommandTests
from scaffoldbench.task.recipe import Recipe
from scaffoldbench.task.task import Task


class Uncarved(NamedTuple):
    """What each of a project's tasks starts from."""

    task: Task
    shown_command: str
    """The test command for its statement."""
    warning: str
    """Why its requirements are not pinned, if they are not."""


def carvable_ecosystem(project: Project) -> Ecosystem:
    ecosystem = ecosystem_of(sorted(project.files), project.tree)
    if not ecosystem.coverage:
        supported = ", ".join(each.name for each in ECOSYSTEMS if each.coverage)
        found = f"It is a {ecosystem.name} project" if ecosystem.name else "Its root has no known manifest"
        raise InputError(f"{project.name} cannot be carved. {found}, and carving supports {supported}.")
    return ecosystem


def uncarved(
    project: Project,
    ecosystem: Ecosystem,
    settings: BuildSettings,
    environments: Environments,
    inherited: Recipe | None,
) -> Uncarved:
    """`inherited` is the suite's environment. It takes the place of the detected one."""
    if inherited and not settings.base.needs_base:
        raise InputError(
            "The suite's `suite.toml` has an `[environment]`. Name the image there, or give another --out."
        )
    test_files = tuple(filter(ecosystem.is_test, sorted(project.files)))
    change = Change(project.tree, project.tree, project.day, b"", b"", test_files, ())
    warning = ""
    try:
        tests = _given_tests(settings.test_command) if settings.test_command else ecosystem.all_tests(change)
        if inherited:
            added = {key: getattr(inherited, key) + getattr(settings, key) for key in ("apt", "pip", "setup")}
            recipe = inherited.model_copy(update={**added, "source": project.source})
        else:
            detected = ecosystem.environment(change) if settings.detects_environment else Recipe()
            maker = RecipeMaker(settings, environments)
            recipe, warning = maker.completed(detected, project.source, project.day)
    except Undetected as error:
        raise InputError(f"{project.name} cannot be carved. {error}") from error
    except NoTests as error:
        raise InputError(f"{project.name} has no tests that can be found. Give --test-command.") from error
    task = Task(
        id=project.name,
        statement="",
        recipe=recipe,
        tests=CommandTests(tests.command, settings.timeout),
        repo=project.name,
        origin="carved",
    )
    return Uncarved(task, tests.shown, warning)


def check_test_command(command: str | None) -> None:
    if command and "{report}" not in command:
        raise InputError(
            "--test-command must write each test's result to {report}, as with --junitxml={report}."
        )


def _given_tests(command: str) -> AllTests:
    return AllTests(command, command.replace("{report}", "/tmp/report"))
