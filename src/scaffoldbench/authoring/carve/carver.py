"""The carving loop: chooses groups of functions, and keeps each that makes a sound task."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from scaffoldbench.authoring.carve.draft import Uncarved
from scaffoldbench.authoring.carve.groups import CallGraph, Group, choose_group, lines_of
from scaffoldbench.authoring.carve.project import Project
from scaffoldbench.authoring.carve.statement import statement_for
from scaffoldbench.authoring.carve.suite import CarvedSuite
from scaffoldbench.authoring.carve.survey import Survey, load_errors
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import plural
from scaffoldbench.grading.command import CommandVerifier
from scaffoldbench.task.carved.derive import with_patches
from scaffoldbench.task.carving import Carving
from scaffoldbench.task.environment import Environment, Environments
from scaffoldbench.task.task import Task

MAX_DROPPED_IN_A_ROW = 5
_SIZES = ((200, "small"), (1000, "medium"))


class Unsound(Exception):
    """Removing a group does not make a task. The message says why."""


@dataclass
class Carver:
    """Adds one project's tasks to a suite."""

    project: Project
    uncarved: Uncarved
    survey: Survey
    suite: CarvedSuite
    environments: Environments
    progress: Callable[[str], None]
    seed: int
    dropped: dict[str, str] = field(default_factory=dict)
    """By task id, the reason."""

    def carve(self, lines: int, limit: int, workers: int) -> None:
        """Make tasks of one size until the suite has `limit`. The number of workers does not change which."""
        drafts, failures = self._drafts(lines), 0
        running = deque[tuple[Task, Future[Task]]]()
        with ThreadPoolExecutor(workers) as pool:
            try:
                while failures < MAX_DROPPED_IN_A_ROW:
                    while len(running) < min(workers, self.suite.missing(lines, limit)) and (
                        draft := next(drafts, None)
                    ):
                        running.append((draft, pool.submit(self._validated, draft)))
                    if not running:
                        break
                    failures = 0 if self._keep(*running.popleft()) else failures + 1
            except BaseException:
                self.environments.close()  # interrupts the tests that are running
                raise

    def _drafts(self, lines: int) -> Iterator[Task]:
        graph = CallGraph(self.survey.functions)
        every = [*self.survey.functions, *(f for others in self.survey.left_out.values() for f in others)]
        named = (task.carving.functions for task in self.suite.tasks if task.carving)
        groups = [frozenset(f for f in every if f.name in names.get(f.path, ())) for names in named]
        while group := choose_group(graph, lines, groups, self.seed):
            groups.append(group)
            yield self._draft(group, lines)

    def _draft(self, group: Group, lines: int) -> Task:
        in_order = sorted(group, key=lambda function: (function.path, function.rows.start))
        names = {f.path: tuple(g.name for g in in_order if g.path == f.path) for f in in_order}
        carving, task = Carving(lines=lines_of(group), functions=names), self.uncarved.task
        omit = tuple(sorted({*task.recipe.omit, *self.survey.omit}))
        draft = replace(
            task,
            id=f"{self.suite.id_prefix(lines)}{content_hash(names)[:6]}",
            statement=statement_for(
                carving, self.uncarved.shown_command, self.survey.failing, self.survey.timed
            ),
            recipe=task.recipe.model_copy(update={"omit": omit}),
            difficulty=next((label for bound, label in _SIZES if lines < bound), "large"),
            carving=carving,
        )
        return with_patches(draft, self.project.files)

    def _validated(self, draft: Task) -> Task:
        try:
            return self._with_lists(draft, self.environments.prepare(draft.recipe))
        finally:
            self.environments.release(draft.recipe)

    def _with_lists(self, draft: Task, environment: Environment) -> Task:
        draft = replace(draft, fail_to_pass=tuple(self.survey.passing))  # so that all of them may fail
        unfixed = CommandVerifier(draft).run_tests(b"", environment)
        if errors := sorted(load_errors(unfixed.output) - self.survey.load_errors):
            raise Unsound(f"with its stubs, the code does not build: {errors[0]}")
        if unfixed.fault:
            raise Unsound(f"with its stubs, {unfixed.fault}")
        failing = tuple(test for test in self.survey.passing if unfixed.tests.get(test) != "passed")
        if not failing:
            raise Unsound("the tests pass without its code")
        passing = tuple(test for test in self.survey.passing if unfixed.tests.get(test) == "passed")
        task = replace(draft, fail_to_pass=failing, pass_to_pass=passing)
        if not (verdict := CommandVerifier(task).verify_gold(environment)).resolved:
            raise Unsound(f"with its code put back, {verdict.reason}")
        return task

    def _keep(self, draft: Task, validation: Future[Task]) -> bool:
        try:
            task = validation.result()
        except Unsound as why:
            self.dropped[draft.id] = str(why)
            self.progress(f"{draft.id} dropped: {why}")
            return False
        self.suite.add(task)
        self.progress(f"{task.id}: {plural(len(task.fail_to_pass), 'test')} to make pass")
        return True
