import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from benchmarks.long_traces import MODEL, write_run
from scaffoldbench.analysis.audit import arms, cache
from scaffoldbench.analysis.audit.arms import audit, cached_audit
from scaffoldbench.analysis.each_trial import Workers
from scaffoldbench.model.prices import reload_prices
from scaffoldbench.record.events import ToolRun
from scaffoldbench.record.folder import PATCH, TRACE, Run
from scaffoldbench.report.audit import best_advice
from tests.support.cli import scaffoldbench


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    write_run(path := tmp_path_factory.mktemp("long") / "run", traces=6, steps=12)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def audited(path):
    """The audit, and whether it had to be made."""
    progress = []
    return cached_audit(Run.load(path), Workers(1, lambda *done: progress.append(done))), bool(progress)


def rewrite(file, old, new):
    """With the same size and time."""
    times, text = file.stat(), file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


def test_the_second_audit_is_the_first_one_stored(path):
    assert [audited(path), audited(path)] == [(audit(Run.load(path)), is_made) for is_made in (True, False)]


@pytest.mark.parametrize("change", ["trace", "patch", "gold files", "verdict", "price", "release"])
def test_a_stored_audit_is_never_stale(path, change, monkeypatch, request):
    before, _ = audited(path)
    run = Run.load(path)
    match change:
        case "trace":
            rewrite(run.file(run.trials[0], TRACE), '"input":3', '"input":4')
        case "patch":
            run.file(run.trials[0], PATCH).write_text("")
        case "gold files":
            read = next(each for each in run.trace(run.trials[0]).all(ToolRun) if each.path)
            rewrite(path / "run.json", run.manifest.tasks[0].gold_files[0], read.path)
        case "verdict":
            rewrite(path / "trials.jsonl", '"resolved":false', '"resolved":true ')
        case "price":
            monkeypatch.chdir(path.parent)
            (path.parent / "prices.toml").write_text(f'["{MODEL}"]\ninput = 3\noutput = 15\ncache_read = 2')
            reload_prices()
            request.addfinalizer(reload_prices)
        case "release":
            monkeypatch.setattr(cache, "_code", lambda: "another")
    after, is_made = audited(path)
    assert is_made
    assert after == audit(Run.load(path))
    assert after != before or change in ("release", "patch")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:99], lambda data: b"\xff" * 9, lambda data: data.replace(b's":3,', b's":4,')],
)
def test_a_damaged_cache_is_replaced(path, damage):
    right, _ = audited(path)
    (path / cache.AUDIT_CACHE).write_bytes(damage((path / cache.AUDIT_CACHE).read_bytes()))
    assert [audited(path), audited(path)] == [(right, True), (right, False)]


def test_an_audit_is_not_stored_if_a_file_changed_while_it_was_made(path):
    run = Run.load(path)
    cached_audit(run, Workers(1, lambda *_: run.file(run.trials[0], PATCH).write_text("")))
    assert not (path / cache.AUDIT_CACHE).exists()


def test_a_run_where_the_cache_cannot_be_written_is_audited_all_the_same(path):
    (path / cache.AUDIT_CACHE).mkdir()  # root can write to a read-only folder, but not over this
    path.chmod(0o555)
    try:
        assert audited(path) == (audit(Run.load(path)), True)
    finally:
        path.chmod(0o755)


def test_a_page_gets_advice_from_a_stated_sample_until_the_run_is_audited(path, monkeypatch):
    monkeypatch.setattr(arms, "_QUICK_STEPS", 30)
    sampled = best_advice(Run.load(path))
    assert "Estimated from 2 of 3 trials" in str(sampled.notes)
    assert "never called" not in str(sampled.rows)
    assert not (path / cache.AUDIT_CACHE).exists()
    audited(path)
    whole = best_advice(Run.load(path))
    assert "Estimated from" not in str(whole.notes)
    assert "never called" in str(whole.rows)
    run = Run.load(path)
    for trial in run.trials:
        run.file(trial, TRACE).write_text("damaged\n\n")
    assert best_advice(run) is None


@pytest.mark.parametrize("command", ["audit", "whatif"])
def test_several_processes_give_the_result_of_one_and_report_a_damaged_trace(path, command):
    alone = scaffoldbench(command, path, "--json")
    rewrite(path / "trials.jsonl", '"steps":12', '"steps":800')  # enough to share out
    together = scaffoldbench(command, path, "--json")
    assert (together.stdout, together.stderr) == (alone.stdout, "")
    run = Run.load(path)
    rewrite(run.file(run.trials[3], TRACE), '"event":"start"', '"event":"stort"')
    assert "line 1: damaged" in scaffoldbench(command, path, expect=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", ["audit", "whatif"])
def test_a_terminal_shows_progress_while_standard_output_is_json_alone(path, command):
    screen, terminal = pty.openpty()
    words, env = (
        [sys.executable, "-m", "scaffoldbench", command, path, "--json"],
        {**os.environ, "TERM": "xterm"},
    )
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, env=env, check=True)
    assert b"6/6" in os.read(screen, 1 << 16)
    assert json.loads(done.stdout)["arms"]
    os.close(screen)
    os.close(terminal)
