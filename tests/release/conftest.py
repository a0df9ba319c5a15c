import shutil
from pathlib import Path

import pytest

from tests.support.toy import ToyProject


@pytest.fixture
def old(tmp_path):
    """A copy of `format1/`: a project folder, run and baseline that release 0.1.0 made against a stand-in."""
    project = ToyProject(tmp_path, tasks=0)
    shutil.copytree(Path(__file__).with_name("format1"), tmp_path, dirs_exist_ok=True)
    project.skip_gold_checks()
    project.out = tmp_path / "results" / "run"
    return project
