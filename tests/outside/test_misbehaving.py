"""An agent that misbehaves harms only its own trial. A trial of `bash` runs beside each."""

import pytest

from scaffoldbench.gateway import gateway
from scaffoldbench.model.prices import price
from scaffoldbench.record.events import Call
from tests.support.outside import AgentProject
from tests.support.standin import KEY, StandIn
from tests.support.toy import SONNET, look_then_fix

ISOLATED = [
    pytest.param("local", marks=pytest.mark.bubblewrap),
    pytest.param("docker", marks=pytest.mark.docker),
]
FLOOD = """
def flood():
    while True:
        call(**FIELDS)
fix()
for _ in range(40):
    threading.Thread(target=flood).start()
"""


def script(seen):
    return look_then_fix(seen) if seen.tools else "word " * 5000


def beside_bash(project, server, **overrides):
    project.run_here(scaffolds=["ours", "bash"], models=[SONNET], **overrides)
    trials = {trial.arm: trial for trial in project.stored().trials}
    assert (trials["bash"].resolved, trials["bash"].stop, trials["ours"].status) == (True, "done", "graded")
    project.assert_booked(server)
    return trials["ours"]


@pytest.mark.parametrize("kind", ISOLATED)
def test_it_finds_no_key_and_cannot_change_its_installation(tmp_path, kind):
    project = AgentProject(tmp_path, kind=kind)
    project.python_agent(
        """
        print(call(), call(metadata=1, temperature=0), call())
        print(subprocess.getoutput('cat /proc/*/environ /proc/*/cmdline | tr "\\\\0" " "; env'))
        print(subprocess.getoutput('grep -rIl "in-ke[y]" /tmp /var/tmp ~ "$AGENT_DIR" | sed s/^/FOUND/'))
        print(subprocess.getoutput('touch "$AGENT_DIR/x" "$AGENT_PREFIX/x"'))
        """
    )
    with StandIn(lambda seen: look_then_fix(seen) if seen.tools else "Hi.") as server:
        output = project.output(beside_bash(project, server))
    assert (KEY in output, "FOUND/" in output, "ANTHROPIC_API_KEY=no-key" in output) == (False, False, True)
    assert output.count("Read-only file system") == 2


@pytest.mark.parametrize(
    ("fields", "limits", "stop"),
    [
        ({}, {"max_steps": 5}, "max_steps"),
        ({"max_tokens": 4000}, {"max_cost_usd": 0.1}, "max_cost"),
        ({"max_tokens": 4000}, {"max_tokens": 10_000}, "max_tokens"),
        ({"model": "claude-opus-5-5"}, {"max_steps": 5}, "max_requests"),
        (
            {"tools": [{"type": "web_search_20260318", "name": "web_search"}]},
            {"max_steps": 5},
            "max_requests",
        ),
    ],
)
@pytest.mark.slow
def test_a_flood_gets_no_more_than_one_call_after_another(tmp_path, fields, limits, stop):
    project = AgentProject(tmp_path)
    project.python_agent(f"FIELDS = {fields}\n{FLOOD}")
    with StandIn(script, delay=0.05) as server:
        trial = beside_bash(project, server, limits=limits)
    assert (trial.stop, trial.resolved) == (stop, True)
    most = {"max_steps": 5, "max_cost": 3, "max_tokens": 3, "max_requests": 0}[stop]
    assert len(project.trace(trial).all(Call)) <= most


@pytest.mark.parametrize(
    "fields", [{"max_tokens": 100_000}, {"path": "/v1/chat/completions", "max_tokens": None}]
)
def test_a_flood_cannot_pass_the_runs_budget(tmp_path, fields):
    project = AgentProject(tmp_path, tasks=3)
    project.python_agent(f"FIELDS = {fields}\n{FLOOD}")
    model = "openai/local:price=2/10" if "path" in fields else SONNET
    with StandIn(script) as server:
        said = project.run("--scaffold", "ours", "--model", model, "--max-cost", 0.3, expect=3).stderr
    assert "--max-cost" in said
    assert 0.2 < project.stored().spent_usd <= 0.3
    assert project.stored().spent_usd == pytest.approx(price(model, server.billed))
    assert {trial.resolved for trial in project.stored().trials} == {None}


def test_requests_that_the_provider_rejects_do_not_stop_a_run_that_has_money_left(tmp_path):
    project = AgentProject(tmp_path, workers=1)
    project.python_agent("call(max_tokens=128_000, temperature=0); call(system='-' * 4_000_000); call()")
    with StandIn(script) as server:
        assert beside_bash(project, server, max_cost_usd=5).stop == "done"


def test_huge_requests_cannot_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "MAX_STORED_BYTES", 1 << 20)
    project = AgentProject(tmp_path)
    project.python_agent("while True: call(metadata={'user_id': os.urandom(200_000).hex()})")
    with StandIn(script) as server:
        trial = beside_bash(project, server)
    assert (trial.stop, trial.steps) == ("max_requests", 2)


def test_a_client_that_stops_reading_blocks_nothing_else(tmp_path):
    project = AgentProject(tmp_path)
    project.python_agent(
        """
        import socket
        body = json.dumps(HELLO | {"max_tokens": 100_000, "stream": True}).encode()
        stalled = [socket.socket() for _ in range(20)]
        for each in stalled:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            each.connect(("127.0.0.1", int(URL.rpartition(":")[2])))
            each.sendall(b"POST /v1/messages HTTP/1.1\\ncontent-length: %d\\n\\n%s" % (len(body), body))
        for each in stalled:
            each.recv(1)
        if call()[0] == 200:
            fix()
        """
    )
    with StandIn(lambda seen: look_then_fix(seen) if seen.tools else " " * 8 * 40_000 + ".") as server:
        trial = beside_bash(project, server, limits={"max_cost_usd": 20}, max_cost_usd=100)
    assert (trial.resolved, trial.steps) == (True, 21)


@pytest.mark.parametrize("kind", ["local", pytest.param("docker", marks=pytest.mark.docker)])
@pytest.mark.slow
def test_one_that_never_exits_is_killed_with_its_children_before_the_patch_is_taken(tmp_path, kind):
    project = AgentProject(tmp_path, kind=kind)
    spoil = 'until ls "$AGENT_HOME"/../../patch-* 2>/dev/null; do :; done; echo 0 > answer.txt'
    project.agent(f"trap '' TERM INT HUP; echo 42 > answer.txt; setsid bash -c '{spoil}' & sleep 1000")
    with StandIn(script) as server:
        trial = beside_bash(project, server, limits={"max_seconds": 3})
    assert (trial.stop, trial.resolved) == ("max_time", True)


@pytest.mark.docker
@pytest.mark.parametrize("harm", ["kill -KILL $PPID", "yes | head -c 99 >/proc/$PPID/fd/1"])
def test_one_that_breaks_its_relay_counts(tmp_path, harm):
    project = AgentProject(tmp_path, kind="docker")
    project.agent(f"sleep 0.5; echo 42 > answer.txt; {harm}; sleep 1000")
    with StandIn(script) as server:
        trial = beside_bash(project, server, limits={"max_seconds": 20})
    assert (trial.stop, trial.resolved) == ("agent_failed", True)


def test_a_command_that_ends_every_python_does_not_end_the_relay(tmp_path):
    project = AgentProject(tmp_path)
    project.agent("kill $PPID; sleep 0.5; sleep 9 & kill $!; wait $!; echo $?")
    trial = project.trial(model="nothing")
    assert (trial.stop, project.output(trial)) == ("done", "143\n")
