"""`tasks check`: checking many tasks at once, and keeping what was found."""

from collections import Counter
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from scaffoldbench.authoring.check import Check, check_task
from scaffoldbench.authoring.mine.fairness.review import without_tests
from scaffoldbench.authoring.mine.log import read_mining_log
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.files import read_text, write_atomically
from scaffoldbench.formatting import printable
from scaffoldbench.sandbox.image_uses import ImageUse, note_use
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.folder import write_test_lists
from scaffoldbench.task.harbor.load import refuse_unsupported
from scaffoldbench.task.select import id_and_comment
from scaffoldbench.task.task import Task

_HEADING = "# Tasks that `scaffoldbench tasks check` found unsound. `run --exclude-from` leaves them out."


def check_tasks(
    tasks: Sequence[Task], environments: Environments, *, repeats: int, workers: int, network: bool
) -> Generator[Check, None, None]:
    """Each task's check as it ends. Derived test lists are saved in the task's folder."""

    def checked(task: Task) -> Check:
        try:
            refuse_unsupported([task])
            environment = environments.prepare(task.recipe)
            note_use(ImageUse(image=environment.id, task=task.id))
            return check_task(task, environment, repeats=repeats, network=network)
        except InputError as error:
            return Check(task, problems=[str(error)])
        except InfraError as error:
            return Check(task, infra_error=str(error))

    users = Counter(repr(task.recipe) for task in tasks)
    pool = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([pool.submit(checked, task) for task in tasks]):
            check = future.result()
            task = check.task
            if check.derived and task.folder:
                check.task = _as_mined(task, task.folder)
                write_test_lists(task.folder, check.task.fail_to_pass, check.task.pass_to_pass)
            users[repr(task.recipe)] -= 1
            if not users[repr(task.recipe)]:
                environments.release(*task.recipes)
            yield check
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        environments.close()  # interrupts the checks that are under way
        raise
    finally:
        pool.shutdown()


def _as_mined(task: Task, folder: Path) -> Task:
    """The task without the tests that mining left out of its lists, unless that leaves none to judge it."""
    entries = [entry for entry in read_mining_log(folder.resolve().parent) if entry.task == task.id]
    rest = without_tests(task, entries[-1].left_out if entries else ())
    return rest if rest.fail_to_pass else task


def without_lists(task: Task) -> Task:
    """The task as a draft whose lists will be derived again, if it is of a kind that has them derived."""
    if task.folder and task.tests.writes_report:
        return replace(task, fail_to_pass=(), pass_to_pass=())
    return task


def update_exclusions(path: Path, checks: Sequence[Check]) -> None:
    """List the flaky and broken tasks in the file. What it says of any other task stays."""
    judged = {check.task.id for check in checks if check.status != "unchecked"}
    lines = read_text(path).splitlines() if path.exists() else [_HEADING]
    lines = [line for line in lines if id_and_comment(line)[0] not in judged]
    for check in checks:
        if check.status in ("flaky", "broken"):
            reason = printable(" ".join(check.reasons[0].split()))
            lines.append(f"{check.task.id}  # {check.status}: {reason}")
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode())
