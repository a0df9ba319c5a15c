"""What release 0.1.0 stored still opens, resumes and gates."""

import json
import shutil

import pytest

from scaffoldbench import InputError, load_run
from scaffoldbench.task.load import load_tasks
from tests.support.cli import scaffoldbench
from tests.support.standin import Say, StandIn
from tests.support.toy import FIX, LOOK

# Tools have stated their limits since, which makes a trial of three steps about a tenth more expensive.
GATE = ("--baseline", "results/baselines/smoke.json", "--cost-tolerance", "25", "--json")


def script(seen):
    """The one that made the stored run."""
    if not seen.results:
        return Say(calls=[("peek", {"path": "answer.txt"}) if "peek" in seen.tools else LOOK])
    return Say(calls=[FIX]) if "41" in seen.results[-1].split() else "Done."


def holds(new, stored):
    """Whether `new` has all that `stored` has. Keys may be added."""
    if isinstance(stored, dict):
        return all(key in new and holds(new[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(new) == len(stored) and all(map(holds, new, stored))
    return abs(new - stored) < 1e-9 if isinstance(stored, float) else new == stored


def stored_report(old):
    return json.loads((old.root / "report.json").read_text())


def test_the_report_is_what_it_was(old):
    assert holds(old.report(), stored_report(old))
    assert load_run(old.out)["resolved"].sum() == 4


def test_every_command_that_reads_a_run_reads_it(old):
    for command, *options in (
        ("compare", "--json"),
        ("audit", "--json"),
        ("whatif", "--compaction", "mask", "--json"),
        ("report", "--html", "page.html"),
        ("export", "--format", "atif"),
        ("export", "--format", "predictions"),
    ):
        assert scaffoldbench(command, old.out, *options, cwd=old.root).stdout


def test_a_finished_run_resumes_with_no_model_call(old):
    lines = (old.out / "trials.jsonl").read_bytes()
    with StandIn(script) as server:
        old.run()
        old.run_here()
    assert server.served == []
    assert (old.out / "trials.jsonl").read_bytes() == lines
    assert holds(old.report(), stored_report(old))


def test_an_interrupted_run_is_refused_since_its_tools_have_changed(old):
    journal = old.out / "trials.jsonl"
    journal.write_text(kept := journal.read_text().splitlines(keepends=True)[0])
    shutil.rmtree(old.out / "trials/t1")
    with StandIn(script) as server, pytest.raises(InputError) as refusal:
        old.run_here()
    for words in ("an upgrade has changed it", "behaviour.loop.tools", "the release that began it (0.1.0)"):
        assert words in str(refusal.value)
    assert (server.served, journal.read_text().startswith(kept)) == ([], True)


def test_its_traces_give_the_requests_that_it_sent(old):
    run = old.stored()
    for trial in run.trials:
        trace = run.trace(trial)
        requests = [exchange.request for exchange in trace.exchanges()]
        assert (len(requests), requests[0].messages) == (trial.steps, tuple(trace.history()[:1]))
        assert "timeout" not in requests[0].tools[0].model_dump_json()


def test_the_baseline_gates_the_stored_run_and_a_new_one(old):
    with StandIn(script):
        old.run_here(out="new")
    for run in (old.out, "new"):
        gate = json.loads(scaffoldbench("gate", run, *GATE, cwd=old.root).stdout)
        assert [(arm["status"], arm["tasks"]) for arm in gate["arms"]] == [("passed", 2)] * 4
        differences = [line for arm in gate["arms"] for line in arm["differences"]]
        assert {line for line in differences if line.startswith(("scaffold", "compaction", "model"))} <= {
            "scaffold.tools.bash.parameters.properties.timeout: added"
        }


def test_no_bundled_task_has_changed_its_hash():
    """A changed hash takes the task out of every baseline. Add a task under a new id instead."""
    hashes = {task.id: task.hash for suite in ("starter", "bundled") for task in load_tasks(suite)}
    assert holds(hashes, BUNDLED)


BUNDLED = {
    "cachetools-stale-overwrite": "39485c20308506dd",
    "semver-bump-unnumbered": "c8e0327d56bd8daa",
    "semver-loose-parsing": "d2d4ff2de54dc0bd",
    "sqlparse-qualified-name": "e98849a046352afa",
    "sqlparse-split-routine": "345d0f95023c86d2",
    "tabulate-wrap-missing": "90fec7cafc26327f",
    "cachetools-shallow-copy": "2237bd668dadd520",
    "click-regressions": "d7431c1d60fbaa7d",
    "click-styled-help": "fa1669d582a2bfa8",
    "click-unclosed-resources": "004d32145388733d",
    "hiredis-resp3-replies": "d4d99ead532cfbc9",
    "markdown-braces-in-attributes": "3241f94f1cb5340e",
    "markdown-heading-in-list": "c23fb49598161474",
    "markdown-regressions": "02a752d5ca3c64f1",
    "pytest-html-filter-order": "b28e8c032037a9c1",
    "sqlparse-generated-code": "ff1c8619f9def618",
    "sqlparse-regressions": "2116cd65f68c0d92",
    "tomlkit-array-slices": "576473c6a1d9bfa0",
    "tomlkit-error-position": "85372b20b55ed47f",
    "tomlkit-float-spelling": "dafa4fac59ff2668",
    "tomlkit-scattered-table": "70583e7d05c81a13",
}
