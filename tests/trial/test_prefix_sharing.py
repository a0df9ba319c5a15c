import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from scaffoldbench.model import trial_clock
from scaffoldbench.record.events import Call
from scaffoldbench.record.usage import total_usage
from scaffoldbench.trial.shared_sandbox import Branch
from tests.support.sandboxes import KINDS
from tests.support.sessions import session_with
from tests.support.standin import Say, StandIn
from tests.support.toy import ToyProject

STEPS = 12
EXPERIMENT = """
compactions = ["none", "fifo", "mask:keep=2:batch=2", "summary:keep=2"]
context_window = 6000
"""


def count_up(seen):
    """Steers by the last result alone. Each step runs exactly once in a sandbox, or the answer is wrong."""
    if not seen.tools:
        return "The agent is counting."
    if seen.results and f"step {STEPS}." in seen.results[-1]:
        return "Done."
    count = f"echo x >> steps; n=$(wc -l < steps); echo $((n + 42 - {STEPS})) > answer.txt"
    return Say(calls=[("bash", {"command": f"{count}; seq 300; echo step $n."})])


def outcomes(project):
    return {
        t.arm: (t.resolved, t.stop, t.steps, t.usage.prompt, t.usage.output) for t in project.stored().trials
    }


@pytest.mark.parametrize("kind", [pytest.param("local", marks=pytest.mark.bubblewrap), KINDS[1]])
@pytest.mark.slow
def test_sharing_changes_what_is_spent_and_nothing_else(tmp_path, kind):
    alone, shared = ToyProject(tmp_path / "alone", 1, kind), ToyProject(tmp_path / "shared", 1, kind)
    alone.experiment(EXPERIMENT)
    shared.experiment(EXPERIMENT + "share_prefix = true")
    with StandIn(count_up) as separately:
        alone.run()
    with StandIn(count_up) as together:
        shared.run()

    assert outcomes(shared) == outcomes(alone)
    assert sorted(resolved for resolved, *_ in outcomes(shared).values()) == [False, True, True, True]
    assert together.rejected == []
    assert len(together.served) < len(separately.served)
    run = shared.stored()
    calls = [call for trial in run.trials for call in run.trace(trial).all(Call)]
    assert total_usage(call.bill.usage for call in calls if not call.shared) == together.billed
    assert run.spent_usd < sum(trial.cost_usd for trial in run.trials)


@pytest.mark.bubblewrap
def test_arms_that_never_differ_make_each_call_once_and_are_each_charged_for_a_retried_one(tmp_path):
    project = ToyProject(tmp_path, tasks=1)
    project.experiment('compactions = ["none", "fifo", "summary"]\nshare_prefix = true')
    with StandIn(count_up, faults={2: "cut"}) as server:
        project.run()
    assert len(server.served) == STEPS + 2
    assert [(trial.resolved, trial.usage) for trial in project.stored().trials] == [(True, server.billed)] * 3


def test_waiting_for_a_snapshot_is_not_a_trials_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(trial_clock, "clock", SimpleNamespace(now=lambda: now[0]))

    def slow_fork(sandbox, cleanup):
        now[0] += 60
        return sandbox

    branch = Branch(SimpleNamespace(workdir="/", tmpdir="/"), None, slow_fork, ExitStack())
    members, sessions = [branch.join(), branch.join()], [session_with(None), session_with(None)]
    for member, session in zip(members, sessions, strict=True):
        member.off_the_clock = session.off_the_clock
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda member: member.run_once(member, lambda _: None), members))
    assert (now, [session.ledger.clock.seconds for session in sessions]) == ([60], [0, 0])


def test_without_isolation_each_arm_keeps_the_sandbox_whose_path_it_was_told(tmp_path):
    def edit_by_absolute_path(seen):
        root = re.search(r"repository at (\S+)\.\n", seen.texts[0])[1]
        command = "seq 300" if seen.turn < 4 else f"echo 42 > {root}/answer.txt"
        return Say(calls=[("bash", {"command": command})]) if seen.turn <= 4 else "Done."

    project = ToyProject(tmp_path, tasks=1)
    project.experiment('compactions = ["none", "mask:keep=1:batch=1"]\nshare_prefix = true')
    with StandIn(edit_by_absolute_path):
        said = project.run(env=project.without_bubblewrap()).stderr
    assert "share_prefix needs Docker or bubblewrap" in said
    assert list(project.verdicts().values()) == [True, True]
