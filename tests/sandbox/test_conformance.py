"""What the `Sandbox` protocol promises, held against every kind."""

import errno
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaffoldbench.errors import Interrupted
from scaffoldbench.sandbox import channel
from tests.support.sandboxes import KINDS, environments, eventually

pytestmark = pytest.mark.parametrize("kind", [*KINDS, "unisolated"], scope="module")


def run(sandbox, command, **options):
    return sandbox.run(command, **{"timeout": 120, **options})


def is_alive(sandbox, pid_file):
    return run(sandbox, f"ps -o stat= -p $(cat {pid_file}) | grep -qv Z").ok


def test_output_is_one_ordered_stream_with_the_exit_code(shared):
    result = run(shared, "echo a; echo b >&2; echo c >/dev/stderr; printf d; exit 7")
    assert (result.output, result.exit_code, result.timed_out) == (b"a\nb\nc\nd", 7, False)


def test_it_starts_in_a_repository_of_one_commit(fresh):
    result = run(fresh, "pwd; git rev-list --all --count; git status --short; ./run.sh; python -c 'print(2)'")
    assert result.text == f"{fresh.workdir}\n1\nran\n2\n"


def test_each_command_is_a_fresh_shell(shared):
    run(shared, "cd /; export A=1; B=2; f() { :; }; set -e; umask 777; exec >/dev/null")
    assert run(shared, 'false; echo "$PWD $A$B"; type -t f').text == f"{shared.workdir} \n"
    assert run(shared, "compgen -v _ | grep -vx _; compgen -A function").text == ""


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [("echo 'open", 2), ("if", 2), ("no-such-program", 127), ("", 0), ("kill -9 $$", 137), ("a\0b", 2)],
)
def test_a_bad_command_is_only_a_failed_command(shared, command, exit_code):
    assert run(shared, command).exit_code == exit_code
    assert run(shared, "echo fine").text == "fine\n"


def test_invalid_utf8_is_kept_and_can_be_read(shared):
    result = run(shared, r"printf 'a\xff\0\r\n'")
    assert (result.output, result.text) == (b"a\xff\0\r\n", "a\ufffd\0\r\n")
    assert run(shared, "echo '\ud83d é'").text == "? é\n"


def test_a_command_may_be_longer_than_an_argument(shared):
    text = "é$'\\\n" * 100_000
    assert run(shared, f"cat <<'END'\n{text}END").text == text


def test_standard_input_is_empty(shared):
    assert run(shared, "cat; read line; echo $?; python -c 'input()' 2>&1 | tail -1").text.startswith(
        "1\nEOF"
    )


def test_output_past_the_cap_keeps_its_head_and_tail(shared):
    result = run(shared, "seq 100000", max_output=20)
    assert result.text == "1\n2\n3\n4\n5\n\n[... 588,875 bytes omitted ...]\n99\n100000\n"
    assert (result.omitted_bytes, result.exit_code) == (588_875, 0)


def test_endless_output_is_stopped(shared, monkeypatch):
    monkeypatch.setattr(channel, "FLOOD_BYTES", 4 << 20)
    result = run(shared, "yes", max_output=100)
    assert (result.exit_code, result.timed_out) == (137, False)
    assert "printed too much" in result.text
    assert len(result.output) < 300
    assert run(shared, "echo fine").text == "fine\n"


def test_a_timeout_kills_every_descendant_and_never_repeats_the_command(shared):
    command = """cd $0; echo ran >>count; trap '' TERM; echo before
        sleep 999 & echo $! >child
        setsid sleep 999 & echo $! >detached
        timeout 999 sh -c 'echo $$ >grouped; while :; do sleep 1; done'"""
    for timeout in (0.3, 3, 30):  # until the machine is quick enough to get that far
        folder = run(shared, "mktemp -d").text.strip()
        result = run(shared, command.replace("$0", folder), timeout=timeout)
        if run(shared, f"test -s {folder}/grouped").ok:
            break
    assert (result.timed_out, result.ok, result.text) == (True, False, "before\n")
    assert shared.read(f"{folder}/count") == b"ran\n"
    for name in ("child", "detached", "grouped"):
        eventually(lambda name=name: not is_alive(shared, f"{folder}/{name}"))


def test_a_command_that_ended_while_the_harness_was_held_up_did_not_time_out(shared, monkeypatch):
    stream, send = shared.instance.stream, shared.instance.stream.send

    def held_up(data, timeout):
        if b" kill\0" in data:
            pending = shared._channel._pending
            while b" 3\n" not in pending:
                pending += stream.receive(120)
            shared._channel._pending = pending
        send(data, timeout)

    monkeypatch.setattr(stream, "send", held_up)
    result = run(shared, "sleep 0.1; exit 3", timeout=0)
    assert (result.exit_code, result.timed_out) == (3, False)
    assert run(shared, "echo fine").text == "fine\n"


def test_a_background_job_lives_on_and_stays_out_of_later_output(fresh):
    run(fresh, "while echo noise; do echo >>beats; sleep 0.01; done & echo $! >pid")
    eventually(lambda: run(fresh, "test $(wc -l <beats) -gt 10").ok)
    assert run(fresh, "sleep 0.1; echo quiet").text == "quiet\n"
    assert fresh.read("a.txt") == b"alpha\n"
    assert is_alive(fresh, "pid")


def test_signalling_its_own_group_is_harmless(shared):
    assert run(shared, "trap 'kill 0' EXIT; echo done").text == "done\n"


@pytest.mark.parametrize("victim", ["$PPID", "$(ps -o ppid= -p $PPID)"])
@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_the_channel_recovers_from_being_killed(shared, signal, victim):
    timeout = 0.5 if (signal, victim) == ("STOP", "$PPID") else 120
    assert run(shared, f"kill -{signal} {victim}; sleep 999", timeout=timeout).exit_code == 137
    assert run(shared, "cat a.txt").text == "alpha\n"


def test_a_channel_killed_between_commands_runs_the_next_one_once(fresh):
    run(fresh, "server=$(ps -o ppid= -p $PPID); (sleep 0.05; kill -9 $server) &")
    results = [run(fresh, "echo ran >>count; sleep 0.02") for _ in range(10)]
    assert sum(result.ok for result in results) <= fresh.read("count").count(b"ran") <= 10
    assert sum(not result.ok for result in results) <= 1


@settings(max_examples=15)
@given(
    name=st.text(st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1, max_size=30),
    data=st.binary(),
)
def test_any_bytes_under_any_name_come_back(shared, name, data):
    shared.write(f"{shared.tmpdir}/new/folders/{name}_", data)
    assert shared.read(f"{shared.tmpdir}/new/folders/{name}_") == data


def test_a_large_file_comes_back(shared):
    data = random.Random(0).randbytes(50 << 20)
    shared.write(f"{shared.tmpdir}/large", data)
    same = shared.read(f"{shared.tmpdir}/large", limit=len(data)) == data
    run(shared, f"rm {shared.tmpdir}/large")
    assert same


def test_writing_keeps_the_mode_and_follows_links(fresh):
    run(fresh, "ln -s run.sh ./-link")
    fresh.write("-link", b"#!/bin/sh\necho changed\n")
    assert run(fresh, "./run.sh; test -L ./-link").text == "changed\n"


@pytest.mark.parametrize(
    ("path", "number"),
    [
        ("absent", errno.ENOENT),
        ("src", errno.EISDIR),
        ("a.txt/x", errno.ENOTDIR),
        ("/dev/zero", errno.EINVAL),
    ],
)
def test_reading_fails_as_open_would(shared, path, number):
    with pytest.raises(OSError, match=path) as raised:
        shared.read(path)
    assert raised.value.errno == number


def test_reading_stops_at_the_limit(shared):
    assert shared.read("a.txt", limit=6) == b"alpha\n"
    with pytest.raises(OSError, match="too large"):
        shared.read("a.txt", limit=5)


def test_a_failed_write_leaves_the_channel_in_step(shared):
    run(shared, f"mkfifo {shared.tmpdir}/pipe")
    for path, message in [
        ("src", "Is a dir"),
        ("a.txt/x", "Not a dir"),
        (f"{shared.tmpdir}/pipe", "Invalid"),
    ]:
        with pytest.raises(OSError, match=message):
            shared.write(path, b"echo leaked\0" * 100_000)
    assert run(shared, "echo fine").text == "fine\n"


def test_a_spawned_server_talks_beside_commands(shared):
    server = shared.spawn('read line; echo noise >&2; echo "$line $(cat a.txt)"')
    with pytest.raises(TimeoutError):
        server.receive(0.01)
    assert run(shared, "echo fine").ok
    server.send(b"hello\n")
    assert b"".join(iter(lambda: server.receive(120), b"")) == b"hello alpha\n"
    server.close()


def test_threads_can_share_a_sandbox(shared):
    with ThreadPoolExecutor(4) as pool:
        echoes = list(pool.map(lambda n: run(shared, f"echo {n}").text, range(20)))
    assert echoes == [f"{n}\n" for n in range(20)]


def test_closing_interrupts_a_command(fresh):
    threading.Timer(0.1, fresh.close).start()
    with pytest.raises(Interrupted):
        run(fresh, "sleep 999")
    fresh.close()
    with pytest.raises(Interrupted):
        fresh.read("a.txt")


def test_a_snapshot_has_the_files_of_its_moment_and_a_new_sandbox_has_none(kind, fresh, environment):
    run(fresh, f"echo changed >a.txt; echo note >{fresh.tmpdir}/note")
    snapshot = environments(kind).snapshot(fresh)
    run(fresh, "echo later >a.txt")
    with closing(snapshot.start()) as copy, closing(environment.start()) as pristine:
        snapshot.discard()
        assert run(copy, f"cat a.txt {copy.tmpdir}/note").text == "changed\nnote\n"
        assert run(pristine, f"cat a.txt; ls {pristine.tmpdir}").text == "alpha\n"


def test_no_variable_of_the_harness_gets_in(environment, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-planted")
    with closing(environment.start()) as sandbox:
        output = run(sandbox, "env; cat /proc/$PPID/environ").text
    assert "PATH=" in output
    assert "sk-planted" not in output


def test_a_deleted_repository_is_an_empty_one(fresh):
    run(fresh, 'rm -rf "$PWD"')
    assert run(fresh, "pwd; ls -A").text == f"{fresh.workdir}\n"
