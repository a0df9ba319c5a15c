import shutil

import pytest

from scaffoldbench import lookup
from scaffoldbench.experiment import released
from tests.support.standin import StandIn
from tests.support.toy import ToyProject, look_then_fix


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = ToyProject(tmp_path / "project")
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def server():
    with StandIn(look_then_fix) as server:
        yield server


@pytest.fixture
def resume(project, server):
    """Runs the project in this process, and returns how many model calls that took and what it said."""

    def resume(**overrides):
        before = len(server.served)
        said = project.run_here(**overrides)
        return len(server.served) - before, said

    return resume


@pytest.fixture
def built_in(tmp_path, monkeypatch):
    """A copy of the built-in files, in use from now on. Editing it is an upgrade."""
    root = tmp_path / "built-in"
    for folder in ("evals", "scaffolds"):
        shutil.copytree(lookup.builtin_root() / folder, root / folder)
    for module in (lookup, released):
        monkeypatch.setattr(module, "builtin_root", lambda: root)
    return root
