import fcntl
import io
import threading
from contextlib import redirect_stderr

import pytest
from rich.cells import cell_len
from rich.text import Text

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.model.budget import Budget
from scaffoldbench.record.activity import TraceFollower
from scaffoldbench.record.folder import LOCK, TRACE, RunWriter
from scaffoldbench.record.messages import Request
from scaffoldbench.record.trial import TrialKey
from scaffoldbench.record.usage import Bill
from scaffoldbench.report.live import LiveRun
from scaffoldbench.report.pages.routes import Site
from scaffoldbench.run import progress
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run
from tests.support.standin import Say, StandIn
from tests.support.toy import LOOK, SONNET, ToyProject, until
from tests.support.traces import STEP_USD, Recorder


def test_a_trace_is_followed_through_calls_tools_failures_and_a_half_written_line(tmp_path):
    follower = TraceFollower(tmp_path)

    def now():
        activity = follower.read()
        return activity.step, activity.cost_usd, activity.spent_usd, activity.action, activity.waiting_for

    assert now() == (0, 0, 0, "", "its sandbox")
    recorder = Recorder(tmp_path)
    recorder.ask("ls\n  -l", shared=True)
    assert now() == (1, 0.25, 0, "bash: ls -l", "a tool")
    recorder.answer("a b")
    assert now() == (1, 0.25, 0, "bash: ls -l", "the model")
    recorder.trace.call("agent", "m", Request(messages=()), Bill(cost_usd=1), error="overloaded")
    assert now() == (1, 0.25, 1, "the call failed: overloaded", "the model")
    child = recorder.trace.child()
    child.step = 9
    child.call("subagent", "m", Request(messages=()), Bill(cost_usd=None))
    assert now()[:3] == (1, None, None)

    read_so_far = (tmp_path / TRACE).stat().st_size
    recorder.end()
    whole = (tmp_path / TRACE).read_bytes()
    (tmp_path / TRACE).write_bytes(whole[: read_so_far + 20])
    assert now()[4] == "the model"
    (tmp_path / TRACE).write_bytes(whole)
    assert now()[3:] == ("stopped: done", "its verdict")


def test_another_process_sees_a_run_go_and_then_sees_that_it_was_killed(tmp_path):
    project, release = ToyProject(tmp_path, tasks=1), threading.Event()

    def script(seen):
        if seen.turn == 2:
            release.wait()
        return Say(calls=[LOOK])

    def seen_as(state):
        live = LiveRun.of(project.out)
        return live.state == state and [trial.activity.step for trial in live.open_trials] == [2] and live

    def report():
        return " ".join(scaffoldbench("report", project.out).stdout.split())

    with StandIn(script):
        try:
            with project.started("--model", SONNET):
                until((project.out / "run.json").exists)
                live = until(lambda: seen_as("running"))
                running, page = report(), Site(project.out).get("/out/live", {})
        finally:
            release.set()
    assert "Running: 0 of 1 trial graded" in running
    assert f"t0 bash #0 2 ${live.spent_usd:.4f}" in running
    assert "bash: cat answer.txt" in running
    assert b'http-equiv="refresh"' in page
    assert b"bash: cat answer.txt" in page
    assert until(lambda: seen_as("killed")).spent_usd == live.spent_usd > 0
    assert f"left 1 trial unfinished. To resume, run the same command with `--out {project.out}`" in report()
    assert b'http-equiv="refresh"' not in Site(project.out).get("/out/live", {})


def test_only_the_newest_try_with_no_line_is_under_way(tmp_path):
    run = make_run(
        tmp_path, {"a": "E- 11"}, trial=lambda _, t, n: {"folder": f"trials/t{t}/a/{n}", "spent_usd": 1}
    )
    Recorder(tmp_path / "trials/t0/a/0").end()
    assert LiveRun.of(tmp_path).state == "incomplete"
    Recorder(tmp_path / "trials/t0/a/0-try2").ask("pytest")
    (tmp_path / "trials/t0/a/1").mkdir()
    with RunWriter(run.path):
        live = LiveRun.of(tmp_path)
    assert [(trial.attempt, trial.activity.step) for trial in live.open_trials] == [(0, 1), (1, 0)]
    assert live.spent_usd == 3 + STEP_USD


def test_a_reader_that_is_looking_at_the_lock_does_not_turn_a_run_away(tmp_path, monkeypatch):
    make_run(tmp_path, {"a": "1"})
    reader = (tmp_path / LOCK).open()
    fcntl.flock(reader, fcntl.LOCK_SH)
    monkeypatch.setattr("time.sleep", lambda _: reader.close())
    with RunWriter(tmp_path):
        assert reader.closed


@pytest.fixture
def busy(tmp_path):
    """A writer with 40 trials under way, and their labels."""
    labels = {TrialKey(f"{'漢字-' * 20}task-{n}", "", "a", 0): "arm\x1b[2J" for n in range(40)}
    with RunWriter(tmp_path) as writer:
        for key in labels:
            Recorder(tmp_path / writer.new_trial_folder(key)).ask(f"echo \x1b]0;x\x07 {'long ' * 99}")
        yield labels, writer


@pytest.mark.parametrize(("columns", "lines"), [(80, 24), (40, 10), (200, 100)])
def test_the_terminal_shows_the_trials_under_way_within_the_screen(busy, monkeypatch, columns, lines):
    for name, value in {"FORCE_COLOR": 1, "TERM": "xterm", "COLUMNS": columns, "LINES": lines}.items():
        monkeypatch.setenv(name, str(value))
    with redirect_stderr(io.StringIO()) as screen:
        display = progress.Progress()
        with display.working(*busy), display.live(100, 0, Budget(None)):
            drawn = screen.getvalue()
    assert "\x1b[2J" not in drawn
    assert "\x07" not in drawn
    *rows, more, status = Text.from_ansi(drawn).plain.splitlines()[: min(lines // 2, 20) + 1]
    assert more == f"and {40 - len(rows)} more"
    assert max(map(cell_len, [*rows, status])) <= columns
    assert all("step 1  $0.2500" in row for row in rows)
    assert "0/100 · $0.00 spent" in status
    assert columns < 80 or ("task-0" in rows[0] and "bash: echo" in rows[0])


def test_a_pipe_gets_plain_lines_and_only_after_a_long_silence(busy, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with redirect_stderr(io.StringIO()) as log:
        display = progress.Progress()
        with display.working(*busy), display.live(100, 0, Budget(None)):
            display.notice(Cancellation())
            assert log.getvalue() == ""
            monkeypatch.setattr(progress, "SILENCE_SECONDS", -1)
            display.notice(Cancellation())
    assert log.getvalue().startswith("0/100 · $0.00 spent · 40 working\n")
    assert "step 1  $0.2500  bash: echo \\x1b]0;x\\x07" in log.getvalue()
    assert "\x1b" not in log.getvalue()
