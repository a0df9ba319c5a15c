from contextlib import closing

import pytest

from scaffoldbench.sandbox import bubblewrap, channel
from tests.support.sandboxes import environment_with

FILES = {"a.txt": "alpha\n", "src/b.py": "x = 1\n", "run.sh": "#!/bin/sh\necho ran\n"}


@pytest.fixture(autouse=True)
def _poll_often(monkeypatch):
    monkeypatch.setattr(channel, "POLL_SECONDS", 0.05)


@pytest.fixture(scope="module")
def environment(kind, missing):
    if kind == "local" and bubblewrap.problem():
        missing(bubblewrap.problem())
    return environment_with(FILES, kind)


@pytest.fixture(scope="module")
def shared(environment):
    """One sandbox for the tests that leave it fit for use."""
    with closing(environment.start()) as sandbox:
        yield sandbox


@pytest.fixture
def fresh(environment):
    with closing(environment.start()) as sandbox:
        yield sandbox
