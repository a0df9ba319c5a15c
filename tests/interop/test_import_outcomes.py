import gzip
import json
import shutil

import pytest

from scaffoldbench.analysis.baseline import Results
from scaffoldbench.analysis.compare import compare
from scaffoldbench.analysis.summary import summarise
from scaffoldbench.errors import InputError
from scaffoldbench.interop.exports.tables import as_csv
from scaffoldbench.interop.imports import rows
from scaffoldbench.interop.imports.archives import unpacked_path
from scaffoldbench.interop.imports.import_run import import_run
from scaffoldbench.record.manifest import TaskInfo
from scaffoldbench.record.usage import Usage
from tests.support.cli import scaffoldbench
from tests.support.runs import make_run

CLEAN = "task_id,attempt,resolved\ncafé,0,1\ncafé,1,0\n007,0,0\n007,1,1\n"
EXPECTED = [("café", 0, True), ("café", 1, False), ("007", 0, False), ("007", 1, True)]
OBJECTS = [{"instance_id": task, "trial": trial, "reward": float(passed)} for task, trial, passed in EXPECTED]


@pytest.fixture
def imported(tmp_path):
    def run(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_run([tmp_path / name], [], tmp_path / "run")

    return run


def test_tau_bench_gives_its_published_pass_hat_k(shared_data, tmp_path):
    scaffoldbench("import", shared_data / "tau_airline_gpt-4o.csv", "--out", tmp_path)
    (arm,) = json.loads(scaffoldbench("report", tmp_path, "--json").stdout)["arms"]
    assert arm["pass_hat_k"] == pytest.approx({"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}, abs=5e-4)


def test_the_leaderboard_gives_the_known_p_values(shared_data, tmp_path):
    run = Results.of(import_run([shared_data / "verified_four_scaffolds.csv"], [], tmp_path))
    found = {
        (baseline, comparison.candidate): comparison.p_value
        for baseline in ("swe-agent", "moatless")
        for comparison in compare(run, baseline_arm=baseline).comparisons
    }
    known = {
        ("swe-agent", "openhands"): 0.03442,
        ("swe-agent", "moatless"): 0.01250,
        ("swe-agent", "tools"): 0.000204,
        ("moatless", "openhands"): 0.9036,
    }
    assert {pair: found[pair] for pair in known} == pytest.approx(known, rel=3e-3)


SAVED_AS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1\n", "1,0\n"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title rows": "sep=,\nWhich task_id was resolved last night\n,,\n" + CLEAN,
    "other headings": CLEAN.replace("task_id,attempt,resolved", '"Instance ID", TRIAL ,Reward,'),
    "words": "task_id,attempt,resolved\ncafé,0,Yes\ncafé,1,FALSE\n007,0,no\n007,1,WAHR\n",
    "attempts from 1": "task_id,trial,resolved\ncafé,1,1\ncafé,2,0\n007,9,0\n007,10,1\n",
    "two files joined": CLEAN.replace("007,0", "\n,,\n\ufefftask_id,attempt,resolved\n007,0"),
    "a total": CLEAN + "Total,,2\n",
    "an id kept as text": CLEAN.replace("007", '"=""007"""'),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "Markdown": "".join(
        f"| {line} |\n" for line in CLEAN.replace(",", " | ").replace("ved", "ved\n---|---|---").splitlines()
    ),
    "JSONL": "\n\n".join(map(json.dumps, OBJECTS)),
    "JSONL pasted from a chat": "\n".join(["```jsonl", "# last night", *map(json.dumps, OBJECTS), "```"]),
    "coloured": CLEAN.replace("007,0", "\x1b[32m007\x1b[0m,0"),
    "JSON array": json.dumps(OBJECTS, indent=2),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_reads_alike_however_it_was_saved(imported, content):
    assert [(trial.task_id, trial.attempt, trial.resolved) for trial in imported(content).trials] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task_id,reward\na,0.5\n", "line 2: `reward` is `0.5`, which is neither a pass nor a failure"),
        ("task_id,resolved,reward\na,1,1.0\nb,1,0\n", "line 3: `resolved` is `1` but `reward` is `0`"),
        ("task_id,resolved,resolved\na,1,0\n", "line 2: `resolved` is `1` but `resolved` is `0`"),
        ("task_id,instance_id,resolved\na,b,1\n", "line 2: `task_id` is `a` but `instance_id` is `b`"),
        ("task_id,resolved\na,1\na,0\n", "line 3: `a` is also in .*line 2, and nothing says whether"),
        ("task_id,trial,resolved\na,0,1\na,0.0,1\n", "line 3: .*with the same attempt"),
        ("Title\ntask_id,score\na,1\n", r"no header names the outcome \(`resolved` or `reward`\); line 2"),
        ("task_id,reward\na,1,0\n", "line 2: 3 cells under 2 headings"),
        ('task_id,reward\n"a,1\nb,0\n', "line 2: a quote is out of place"),
        ("arm,task_id,reward\nbash,a,1\nBash,b,1\n", "line 3: is `Bash` the `bash` of .*line 2"),
        ("task_id,reward\n,1\n", "line 2: no task id"),
        ("arm,task_id,reward\nx,a,1\n,b,1\n", "line 3: no arm"),
        ('task_id,reward,cost_usd\na,1,"1,234"\n', "line 2: .*decimals or thousands"),
        ('{"task_id": "a", "reward": 1}\n{"task_id": "b"}\n', "line 2: no key for the outcome"),
        ('{"task_id": "a", "reward": 1}\n{"task_id": \n', "line 2, column .*not valid JSON"),
        ('{"task_id": ["a"], "reward": 1}\n', "line 1: `task_id` is an object or a list"),
        ("task_id,reward\n", "no trials"),
        ("\n", "is empty"),
        ("task_id,reward\n".encode("utf-16-le"), "UTF-16 with no byte order mark"),
    ],
)
def test_what_is_ambiguous_is_named_and_leaves_no_run(imported, tmp_path, content, message):
    with pytest.raises(InputError, match=message) as raised:
        imported(content)
    assert "table.csv" in str(raised.value)
    assert not (tmp_path / "run").exists()


def test_a_table_past_the_limit_is_refused(imported, monkeypatch):
    monkeypatch.setattr(rows, "MAX_TABLE_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        imported(CLEAN)


def test_a_blank_outcome_or_an_infrastructure_error_is_no_failure(imported):
    run = imported("task_id,resolved,status\na,1,\nb,,\nc,0,infra_error\nd,NaN,\n")
    (arm,) = summarise(run).arms
    assert (arm.arm, arm.trials, arm.ungraded, arm.infra_errors, arm.pass_at_k) == (
        "table",
        1,
        2,
        1,
        {"1": 1},
    )
    assert arm.cost_usd is None


def test_arms_costs_and_tokens_come_along(imported):
    run = imported(
        "scaffold;model;task_id;resolved;cost_usd;usage_output\nbash;m;a;1;$0,25;1.200\nbash;reference;a;1;0;7"
    )
    arms = summarise(run).arms
    assert [(a.arm, a.measures_model, a.cost_usd, a.usage.output) for a in arms] == [
        ("bash/m", True, 0.25, 1200),
        ("bash/reference", False, 0, 7),
    ]


def test_our_own_export_comes_back_with_the_same_summary(imported, tmp_path):
    def trial(arm, task, attempt):
        return {"cost_usd": 1e-5 * task, "usage": Usage(cache_read=1200), "resolved_official": True}

    tasks = [TaskInfo(id=name) for name in ("=1+1", "b, c")]
    arm = {"model": "reference", "measures_model": False}
    ours = make_run(tmp_path / "ours", {"a": "10 1E", "b": "0U 11"}, trial=trial, tasks=tasks, arm=arm)
    back = imported(as_csv(ours))
    assert [task.id for task in back.manifest.tasks] == ["=1+1", "b, c"]
    before, after = (
        [a.model_dump(exclude={"arm_id", "errors", "compactions"}) for a in summarise(r).arms]
        for r in (ours, back)
    )
    assert after == before


def test_importing_again_adds_nothing_and_never_mixes_two_tables(imported):
    assert imported(CLEAN).lines == imported(CLEAN).lines
    with pytest.raises(InputError, match="already holds another run"):
        imported(CLEAN.replace("007", "008"))


@pytest.mark.parametrize("kind", ["zip", "xztar"])
def test_an_archive_opens_as_a_folder_for_as_long_as_it_is_read(tmp_path, kind):
    (tmp_path / "in").mkdir()
    for name in ("report.json", "._report.json"):
        (tmp_path / "in" / name).write_text("{}")
    archive = tmp_path / shutil.make_archive(tmp_path / "logs", kind, tmp_path / "in")
    with unpacked_path(archive) as folder:
        assert (folder.name, [path.name for path in folder.iterdir()]) == ("logs", ["report.json"])
    assert not folder.exists()
    archive.write_bytes(archive.read_bytes()[:60])
    with pytest.raises(InputError, match="cannot be unpacked"), unpacked_path(archive):
        pass
