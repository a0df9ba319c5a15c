"""An agent that exhausts something harms only its own sandbox."""

from contextlib import closing

import pytest

from scaffoldbench.sandbox import pool
from scaffoldbench.sandbox.protocol import SandboxBroken
from tests.support.sandboxes import KINDS, open_environments, recipe_with

RECIPE = recipe_with({"a.txt": "alpha\n"})


@pytest.fixture
def small(kind, monkeypatch):
    monkeypatch.setattr(pool, "WATCH_SECONDS", 0.05)
    monkeypatch.setattr(pool, "REMOTE_WATCH_SECONDS", 0.5)
    with open_environments(kind, memory="128MiB", disk="16MiB", pids=40, cpus=0.5) as environments:
        yield environments.prepare(RECIPE)


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_that_fills_memory_fails_alone(small):
    sandbox = small.start()
    assert not sandbox.run("python -c 'x = b\"x\" * (300 << 20)'", timeout=120).ok
    assert sandbox.run("python -c 'x = b\"x\" * (30 << 20)'", timeout=120).ok


@pytest.mark.parametrize("kind", KINDS)
def test_filling_the_disk_breaks_that_sandbox_alone(small):
    with closing(small.start()) as bystander, closing(small.start()) as sandbox:
        with pytest.raises(SandboxBroken, match="wrote more than its limit of 16 MiB"):
            sandbox.run("for n in 1 2 3 4 5 6; do head -c 8M /dev/urandom >$n; done; sleep 999", timeout=300)
        assert bystander.read("a.txt") == b"alpha\n"


@pytest.mark.parametrize("kind", KINDS)
def test_no_file_can_pass_the_disk_limit(small):
    assert (
        small.start().run("truncate -s 1M big && echo ok && truncate -s 17M big", timeout=120).exit_code
        == 153
    )


@pytest.mark.docker
@pytest.mark.parametrize("kind", ["docker"])
def test_endless_processes_are_stopped_at_the_limit(small):
    sandbox = small.start()
    script = """
import os, time
for count in range(200):
    try:
        if not os.fork():
            os.setsid()
            time.sleep(999)
            os._exit(0)
    except BlockingIOError:
        break
print(count)
"""
    assert 20 < int(sandbox.run(f"python -c '{script}'", timeout=120).text) < 40
    after = sandbox.run("cat a.txt", timeout=120)
    assert after.text == "[Background jobs had reached the limit on processes, and were ended.]\nalpha\n"
