"""Machines that lack something: what a run gets there, and what `doctor` says."""

import shutil

import pytest

from scaffoldbench.errors import InfraError
from scaffoldbench.sandbox import bubblewrap
from scaffoldbench.task.recipe import Recipe
from tests.support.cli import scaffoldbench
from tests.support.sandboxes import environments, open_environments


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")


@pytest.mark.usefixtures("no_engine")
def test_with_no_engine_auto_is_local_and_says_why():
    with open_environments("auto") as opened:
        assert opened.kind == "local"
        assert "No Docker engine answers: No such file or directory" in opened.description
    with pytest.raises(InfraError, match="doctor"):
        open_environments("docker")


def test_with_no_bubblewrap_it_says_that_it_is_not_isolated(monkeypatch):
    monkeypatch.setattr(bubblewrap, "problem", lambda: "bubblewrap is not installed")
    with open_environments("local") as opened:
        assert not opened.isolated
        assert opened.description == "local, NOT isolated: bubblewrap is not installed"


def test_the_local_sandbox_names_what_only_docker_can_do(missing):
    with pytest.raises(InfraError, match="needs Docker"):
        environments().prepare(Recipe(image="some/image"))
    if not shutil.which("dpkg-query"):
        missing("this is not Debian")
    with pytest.raises(InfraError, match=r"apt install no-such-package$"):
        environments().prepare(Recipe(apt=("bash", "no-such-package")))


def test_a_project_inside_a_folder_that_is_shown_is_masked(monkeypatch):
    monkeypatch.chdir("/usr/share")
    assert "--tmpfs /usr/share" in " ".join(bubblewrap.command(network=False))


@pytest.mark.usefixtures("no_engine")
def test_doctor_names_what_is_missing_and_how_to_get_it(tmp_path):
    said = " ".join(scaffoldbench("doctor").stdout.split())
    assert all(words in said for words in ("apt install docker.io", "ANTHROPIC_API_KEY", "Ready to run."))
    assert (
        "Nothing can run without: Docker." in scaffoldbench("doctor", "--runner", "docker", expect=1).stdout
    )
    said = " ".join(scaffoldbench("doctor", env={"PATH": str(tmp_path)}, expect=1).stdout.split())
    assert all(words in said for words in ("apt install git", "apt install bubblewrap"))


@pytest.mark.docker
def test_doctor_describes_the_engine_and_never_prints_a_key():
    said = scaffoldbench("doctor", env={"ANTHROPIC_API_KEY": "sk-planted"}).stdout
    assert all(words in said for words in ("cores", "base image", "found, but not tried"))
    assert "sk-planted" not in said
