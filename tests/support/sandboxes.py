"""Real sandboxes for tests, on a dict of files.

    with sandbox_with({"a.py": "x = 1\\n"}) as sandbox: ...
    environment = environment_with({"a.py": "x = 1\\n"}, kind="docker", pip=(PYTEST,))

Environments are cached by content, so only the first use of a set of files builds anything.
"""

import atexit
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from scaffoldbench.sandbox.local import LocalBackend
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.recipe import FolderSource, Recipe

KINDS = ["local", pytest.param("docker", marks=pytest.mark.docker)]
"""For `pytest.mark.parametrize("kind", KINDS)`."""
PYTEST = "pytest==8.3.5"
"""Tests that need pytest in a sandbox share one layer by asking for `pip=(PYTEST,)`."""


def open_environments(kind, progress=lambda _: None, **settings):
    """A context manager. The kind `unisolated` is the local sandbox as it is without bubblewrap."""
    if kind != "unisolated":
        return Environments.open(SandboxSettings(kind=kind, **settings), progress=progress)
    chosen = SandboxSettings(kind="local", **settings)
    return Environments(LocalBackend(chosen, isolate=False), chosen, progress)


@cache
def environments(kind="local"):
    """One for each kind and test process, closed at exit."""
    opened = open_environments(kind)
    atexit.register(opened.close)
    return opened


def recipe_with(files, **recipe):
    """A recipe whose repository holds `files`: paths to text or bytes. Text with `#!` is executable."""
    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if isinstance(content, str) and content.startswith("#!"):
            path.chmod(0o755)
    return Recipe(source=FolderSource(path=folder), **recipe)


def environment_with(files, kind="local", **recipe):
    return environments(kind).prepare(recipe_with(files, **recipe))


def sandbox_with(files, kind="local", **recipe):
    """A context manager."""
    return closing(environment_with(files, kind, **recipe).start())


def containers_of(owner):
    """The ids of the containers, running or not, of an owner's id: `environments.backend.owner.id`."""
    import docker

    with closing(docker.from_env()) as client:
        found = client.api.containers(all=True, filters={"label": f"scaffoldbench.owner={owner}"})
    return [container["Id"] for container in found]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="scaffoldbench-tests-")
