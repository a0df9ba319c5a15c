"""What an agent cannot reach, in the kinds that say they are isolated."""

import socket
from contextlib import closing
from pathlib import Path

import pytest

from scaffoldbench.files import cache_dir
from scaffoldbench.lookup import builtin_root
from tests.support.sandboxes import KINDS

pytestmark = pytest.mark.parametrize("kind", KINDS, scope="module")


def test_the_users_files_are_not_there(shared, tmp_path):
    (tmp_path / "gold.patch").write_text("the fix")
    hidden = [tmp_path / "gold.patch", Path(__file__), builtin_root() / "tasks", cache_dir("runs")]
    assert all(path.exists() for path in hidden)
    for path in hidden:
        assert not shared.run(f"test -e '{path}'", timeout=60).ok, path


def test_there_is_no_network_but_its_own_loopback(shared):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"""
import socket
print([name for _, name in socket.if_nameindex()], socket.socket().connect_ex({server.getsockname()}) != 0)
own = socket.create_server((socket.gethostname(), 0))
print(socket.socket().connect_ex(own.getsockname()))
"""
        shared.write(f"{shared.tmpdir}/probe.py", script.encode())
        assert shared.run(f"python {shared.tmpdir}/probe.py", timeout=60).text == "['lo'] True\n0\n"


def test_it_sees_no_process_but_its_own(shared):
    assert set(shared.run("ps -eo comm=", timeout=60).text.split()) == {"bash", "cat", "ps"}


def test_one_sandbox_cannot_change_another(environment, fresh):
    fresh.run("touch /opt/venv/mark /usr/bin/mark /opt/pip/pip/mark /tmp/mark ~/mark", timeout=60)
    with closing(environment.start()) as other:
        assert other.run("find /opt /usr/bin /tmp ~ -maxdepth 3 -name mark", timeout=60).text == ""


def test_killing_every_process_ends_one_command(fresh):
    result = fresh.run("kill -9 1; kill -9 -1; sleep 999", timeout=120)
    assert (result.exit_code, result.timed_out) == (137, False)
    assert "shell was killed" in result.text
    assert fresh.read("a.txt") == b"alpha\n"
