import json
import tarfile
from collections import Counter

import pytest

from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.import_run import import_run
from scaffoldbench.task.load import load_tasks
from tests.support.calculator import FIXED, diff, row_task
from tests.support.imports import PASSING


def test_each_way_that_the_official_harness_can_end_is_told_apart(tmp_path):
    endings = [
        {"test_output.txt": PASSING},
        {"test_output.txt": PASSING, "patch.diff": diff(FIXED | {"conftest.py": "pass\n"}).decode()},
        {"test_output.txt": PASSING + "\n\nTimeout error: 1800 seconds exceeded."},
        {"run_instance.log": ">>>>> Patch Apply Failed:\n"},
        {"run_instance.log": "Image not found\n"},
    ]
    for number, files in enumerate(endings):
        folder = tmp_path / "logs" / f"run{number}" / "model" / "acme__calc-1"
        folder.mkdir(parents=True)
        for name, text in ({"run_instance.log": "", "patch.diff": diff(FIXED).decode()} | files).items():
            (folder / name).write_text(text)
    run = import_run([tmp_path / "logs"], [row_task()], tmp_path / "run")
    assert [(t.attempt, t.status, t.resolved, t.resolved_official, t.reason) for t in run.trials] == [
        (0, "graded", True, True, ""),
        (
            1,
            "graded",
            False,
            True,
            "a log alone cannot tell whether it passes without its changes to conftest.py",
        ),
        (2, "graded", False, False, "the tests timed out after 1800 s"),
        (3, "graded", False, False, "the patch did not apply"),
        (4, "infra_error", None, None, ""),
    ]
    assert run.spent_usd is None
    with pytest.raises(InputError, match=r"row of `acme__calc-1`.*--tasks"):
        import_run([tmp_path / "logs"], [], tmp_path / "other")


@pytest.mark.slow
def test_the_public_logs_get_their_published_verdicts(shared_data, tmp_path):
    with tarfile.open(shared_data / "official_logs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    tasks = [
        task for name in ("verified", "lite_dev") for task in load_tasks(f"{shared_data}/{name}.jsonl.gz")
    ]
    run = import_run([tmp_path / "official_logs"], tasks, tmp_path / "run")

    by_arm = {
        arm.label: [trial.resolved_official for trial in run.trials_of(arm)] for arm in run.manifest.arms
    }
    assert {arm: (sum(found), len(found)) for arm, found in by_arm.items()} == {
        "minimax-m2.5": (231, 400),
        "deepseek": (6, 23),
    }
    published = {}
    for report in tmp_path.glob("official_logs/*/*/*/report.json"):
        published |= json.loads(report.read_text())
    corrected = [t.task_id for t in run.trials if t.resolved_official != published[t.task_id]["resolved"]]
    assert corrected == ["astropy__astropy-7606"]
    differing = [trial for trial in run.trials if trial.resolved != trial.resolved_official]
    assert len(differing) == 6
    assert all(trial.reason.startswith("a log alone cannot tell") for trial in differing)
    causes = Counter(trial.cause for trial in run.trials if not trial.resolved)
    assert causes == {
        "not_fixed": 121,
        "results_unreadable": 22,
        "does_not_build": 22,
        "broke_tests": 11,
        "tests_did_not_run": 10,
        "undecided": 6,
    }
