"""The suite `hard`. Checking all of it takes an hour: `scaffoldbench tasks check hard`."""

from collections import Counter
from pathlib import Path

import pytest

from scaffoldbench.files import content_hash
from scaffoldbench.record.folder import Run
from scaffoldbench.task.load import find_tasks, load_tasks
from tests.support.cli import scaffoldbench

HARD = Path(__file__).parents[2] / "tasks" / "hard"


def test_it_is_as_large_and_varied_as_the_docs_say():
    tasks = find_tasks("hard")
    assert len({task.repo for task in tasks}) == 17
    assert Counter(task.difficulty for task in tasks) == {"small": 19, "medium": 19, "large": 11}
    assert all(len(task.carving.functions) > 1 and task.fail_to_pass for task in tasks)


def test_it_holds_names_and_no_code():
    assert {path.name for path in HARD.glob("*/*")} == {"task.toml", "problem_statement.md"}
    assert all(task.recipe.source.sdist for task in find_tasks("hard"))


def test_listing_it_fetches_nothing(tmp_path):
    offline = {"SCAFFOLDBENCH_CACHE": str(tmp_path), "PIP_NO_INDEX": "1"}
    assert "mako-2000-be53dc" in scaffoldbench("tasks", "list", "hard", env=offline).stdout
    assert not list(tmp_path.rglob("sources/*"))


@pytest.mark.slow
def test_its_patches_are_derived_as_they_were_released():
    """Baselines store these hashes, so no new parser or stub may change them."""
    assert content_hash([task.hash for task in load_tasks("hard")]) == "440ee91909c94cc0"


@pytest.mark.slow
@pytest.mark.docker
def test_reference_rebuilds_a_large_task_and_sets_off_the_default_schedule(tmp_path):
    arms = ("--compaction", "drop_thinking", "--scaffold", "memory", "--model", "reference", "-k", 1)
    task = ("--tasks", "hard", "--ids", "mako-2000-be53dc", "--runner", "docker")
    scaffoldbench("run", *task, *arms, "--out", tmp_path / "run")
    (trial,) = Run.load(tmp_path / "run").trials
    assert (trial.resolved, trial.flags, trial.counts["compactions.scheduled"]) == (True, (), 1)
