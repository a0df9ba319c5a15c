"""Every view of a cost leaves out failed attempts, and labels a guessed cache rate."""

import json

import pytest

from scaffoldbench import load_run
from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.analysis.baseline import baseline_of, load_baseline, save_baseline
from scaffoldbench.analysis.compare import compare
from scaffoldbench.analysis.gate import gate
from scaffoldbench.analysis.settings import GateRules
from scaffoldbench.analysis.summary import summarise, useful_usage
from scaffoldbench.analysis.whatif import whatif
from scaffoldbench.context.load import load_compactor
from scaffoldbench.interop.exports.export_run import export_files
from scaffoldbench.record.usage import Usage, total_usage
from scaffoldbench.report.audit import audit_tables
from scaffoldbench.report.baseline import baseline_table
from scaffoldbench.report.caveats import caveats_of
from scaffoldbench.report.compare import comparison_tables
from scaffoldbench.report.gate import gate_tables
from scaffoldbench.report.pages.overview import overview
from scaffoldbench.report.run_report import RunReport
from scaffoldbench.report.summary import token_table
from scaffoldbench.report.whatif import whatif_tables
from scaffoldbench.run.merge import import_paths
from tests.support.runs import make_run
from tests.support.standin import StandIn
from tests.support.toy import ToyProject, look_then_fix

GUESSED = "anthropic/unlisted:price=2/10"
LABEL = "a cache rate is guessed"


def toy_run(root, model, **server):
    project = ToyProject(root, tasks=1)
    with StandIn(look_then_fix, min_cacheable=1, **server) as served:
        project.run_here(models=[model])
    return project.stored(), served


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return toy_run(tmp_path_factory.mktemp("calm"), GUESSED)[0]


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    """The first two calls each break once, after the server has written the prompt to its cache."""
    return toy_run(tmp_path_factory.mktemp("outage"), GUESSED, faults={0: "error_event", 2: "cut_mid_reply"})


def test_an_outage_is_in_the_spend_and_in_no_arms_cost_or_tokens(calm, outage):
    run, server = outage
    summary, [before] = summarise(run), summarise(calm).arms
    [arm] = summary.arms
    answered = total_usage(served.usage for served in server.served if not served.fault)
    assert (arm.usage.prompt, useful_usage(arm)) == (server.billed.prompt, answered)
    assert arm.cost_usd == pytest.approx(before.cost_usd)
    assert summary.spent_usd > 1.5 * arm.cost_usd
    table = token_table(summary)
    assert [int(cell.strip("~").replace(",", "")) for cell in table.rows[0][1:]] == [n for _, n in answered]
    assert f"failed attempts took another {arm.failed_usage.total:,} tokens" in str(caveats_of(summary))
    [audited], [simulated] = audit(run).arms, whatif(run, [load_compactor("none")]).arms
    for view in (audited, simulated.recorded, *simulated.strategies):
        assert (view.usage, view.cost_usd) == (answered, pytest.approx(arm.cost_usd))
    assert sum(audited.segments.values()) == audited.input_tokens == answered.prompt
    [stored], [expected] = (baseline_of([each]).arms[0].tasks.values() for each in (run, calm))
    assert str(stored) == str(expected)
    row = load_run(run.path).iloc[0]
    assert (row.usage_output, row.failed_usage_output) == (answered.output, arm.failed_usage.output)


def test_an_exported_outage_is_imported_as_one(outage, tmp_path):
    [path] = export_files(outage[0], "atif", tmp_path / "atif")
    [trial], [imported] = outage[0].trials, import_paths([path], None, tmp_path / "run").trials
    assert json.loads(path.read_text())["final_metrics"]["total_cost_usd"] == pytest.approx(trial.cost_usd)
    assert (imported.usage, imported.failed_usage) == (trial.usage, trial.failed_usage)
    assert (imported.cost_usd, imported.spent_usd) == pytest.approx((trial.cost_usd, trial.spent_usd))


def test_a_retry_that_reads_what_its_failed_attempt_cached_is_no_cheaper(tmp_path):
    model = "anthropic/unlisted:price=2/10/0.1/2.5"
    [calm] = toy_run(tmp_path / "calm", model)[0].trials
    [retried] = toy_run(tmp_path / "outage", model, faults={0: "error_event", 2: "error_event"})[0].trials
    assert retried.cost_usd < calm.cost_usd
    assert retried.private_cost_usd == pytest.approx(calm.private_cost_usd)


@pytest.mark.parametrize(("failed", "status"), [(1000, "passed"), (0, "regressed")])
def test_failed_attempts_cannot_fail_a_gate_on_tokens(tmp_path, failed, status):
    def run(name, extra, failed):
        def trial(arm, task, attempt):
            return {"usage": Usage(input=1000 + task + extra), "failed_usage": Usage(input=failed)}

        return make_run(tmp_path / name, {"a": "1 " * 20}, trial=trial)

    assert gate(run("now", 1000, failed), baseline_of([run("before", 0, 0)]), GateRules()).status == status


def views(run, baseline):
    return {
        "report": RunReport.of(run).brief(),
        "compare": comparison_tables(compare(baseline, baseline_of([run]))),
        "gate": gate_tables(gate(run, baseline, GateRules())),
        "baseline": baseline_table(baseline, [run], run.path),
        "audit": audit_tables(audit(run)),
        "whatif": whatif_tables(whatif(run, [load_compactor("mask")])),
        "page": overview(RunReport.of(run), linked=False),
    }


def test_a_guessed_cache_rate_is_labelled_in_every_view(calm, tmp_path):
    save_baseline(baseline_of([calm]), tmp_path / "baseline.json")
    shown = views(calm, load_baseline(tmp_path / "baseline.json"))
    assert [name for name, view in shown.items() if LABEL not in str(view)] == []
    assert load_run(calm.path).cache_rate_guessed.all()


def test_a_guess_that_priced_no_token_is_not_labelled_unless_the_baseline_has_one(calm, tmp_path):
    run, _ = toy_run(tmp_path, f"{GUESSED}:cache=off")
    shown = views(run, baseline_of([run]))
    assert [name for name, view in shown.items() if LABEL in str(view)] == []
    assert LABEL in str(comparison_tables(compare(baseline_of([calm]), baseline_of([run]))))
