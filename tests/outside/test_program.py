"""A user's own program as an arm, from its file to the report."""

import json
import shutil

import pytest

from scaffoldbench.files import cache_dir
from scaffoldbench.interop.exports.otel_spans import trial_span
from scaffoldbench.record.events import Call
from tests.support.cli import scaffoldbench
from tests.support.outside import AgentProject
from tests.support.sandboxes import KINDS
from tests.support.standin import Say, StandIn
from tests.support.toy import SONNET, look_then_fix

FIX = "echo 42 > answer.txt"
LOOP = """
tools = [{"name": "bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}]
messages = [{"role": "user", "content": Path(os.environ["TASK_FILE"]).read_text()}]
while calls := [b for b in json.loads(call(tools=tools, messages=messages)[1])["content"] if "input" in b]:
    outputs = [subprocess.getoutput(use["input"]["command"]) for use in calls]
    pairs = zip(calls, outputs)
    results = [dict(type="tool_result", tool_use_id=use["id"], content=text or "ok") for use, text in pairs]
    messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
"""


@pytest.fixture
def project(tmp_path):
    return AgentProject(tmp_path)


def test_it_is_compared_gated_audited_and_exported_beside_our_scaffolds(tmp_path):
    project = AgentProject(tmp_path, tasks=2)
    project.python_agent(LOOP)
    with StandIn(look_then_fix, min_cacheable=1) as server:
        project.run_here(scaffolds=["ours", "bash"], models=[SONNET])
    assert [(trial.resolved, trial.steps, trial.stop) for trial in project.stored().trials] == [
        (True, 3, "done")
    ] * 4
    project.assert_booked(server)

    def command(*arguments):
        return scaffoldbench(*arguments, cwd=project.root).stdout

    assert json.loads(command("compare", "out", "--json"))["comparisons"][0]["delta"] == 0
    command("gate", "out", "--baseline", "out")
    audited = json.loads(command("audit", "out", "--json"))["arms"][0]
    assert (audited["tools_called"], audited["turns_to_first_edit"]) == (["bash"], 2)
    assert audited["segments"]["retrieved_code"] > 0
    simulated = json.loads(command("whatif", "out", "--compaction", "none", "--json"))["arms"][0]
    assert simulated["strategies"][0]["usage"] == simulated["recorded"]["usage"] == audited["usage"]
    ours = next(trial for trial in project.stored().trials if trial.arm == "ours")
    spans = trial_span("run", ours, project.trace(ours)).children
    assert [span.output for span in spans if span.operation == "execute_tool"] == ["41", "ok"]
    for kind in ("atif", "predictions"):
        command("export", "out", "--format", kind, "--out", kind)
    steps = json.loads((project.root / "atif/ours/t0.0.json").read_text())["steps"]
    assert [step["source"] for step in steps] == ["user", "agent", "agent", "agent"]
    assert steps[1]["observation"]["results"][0]["content"] == "41"
    command("import", "atif", "--out", "again")


@pytest.mark.parametrize(("model", "resolved"), [("reference", True), ("nothing", False)])
def test_the_free_models_drive_it_through_its_own_tool(project, model, resolved):
    project.python_agent(LOOP)
    trial = project.trial(model=model)
    assert (trial.resolved, trial.stop, trial.cost_usd) == (resolved, "done", 0)


def test_the_report_says_what_was_translated_or_refused(project):
    project.python_agent("call(); call(model='other')")
    with StandIn():
        project.trial(model="openai/local")
    said = scaffoldbench("report", project.out).stdout
    assert "ours: its requests were translated" in said
    assert "refused 1 request" in said


@pytest.mark.parametrize("kind", KINDS)
def test_it_gets_the_tasks_environment_and_leaves_nothing_in_the_patch(tmp_path, kind):
    project = AgentProject(tmp_path, kind=kind)
    project.write("tasks/toy/t0/repo/json.py", "raise SystemExit('the repository hid the library')")
    project.write("tasks/toy/t0/repo/.ours.conf", "the repository's own")
    with (tmp_path / "tasks/toy/t0/task.toml").open("a") as file:
        file.write('[environment.env]\nPYTHONPATH = "/testbed"\n')
    project.write("scaffolds/lib/helper.py", "import json; print('imported', json.dumps(1))")
    show = 'echo "$PATH $PYTHONPATH $(type -P python) ${LC_CTYPE-}"'
    script = f"""{show}; cat "$TASK_FILE"; echo; echo "$AGENT_SIZE $AGENT_NOTE"; "$AGENT_PYTHON" -m lib.helper
        "$AGENT_PYTHON" "$AGENT_DIR/lib/helper.py"
        mkdir .ours.cache; touch .ours.cache/file "$AGENT_HOME/file"; {FIX}"""
    project.agent(script, 'files = ["lib"]\nown_files = [".ours*"]\nparameters = { size = 1, note = "" }')
    trial = project.trial("ours:size=7:note=$(touch oops)", "nothing")
    ours = project.output(trial).splitlines()
    assert ours[1:] == ["Task t0: the answer is wrong.", "7 $(touch oops)", "imported 1", "imported 1"]
    assert (trial.resolved, project.patch(trial).count("diff --git")) == (True, 1)

    project.out = tmp_path / "loop"
    with StandIn(lambda seen: "Done." if seen.results else Say(calls=[("bash", {"command": show})])):
        on_our_loop = project.trial("bash")
    assert on_our_loop.task_hash == trial.task_hash
    seen_by_bash = project.trace(on_our_loop).history()[2].results[0].text
    if kind == "docker" or shutil.which("bwrap"):  # or each sandbox has its own paths
        assert ours[0] == seen_by_bash


@pytest.mark.parametrize(
    ("command", "stop", "resolved"),
    [
        (f"{FIX}; echo my last words; exit 3", "agent_failed", True),
        ("echo my last words", "done", False),
        (
            """\"$AGENT_PYTHON" "$AGENT_DIR/ours.py"; echo my last words; kill -SEGV $$""",
            "agent_failed",
            False,
        ),
    ],
)
def test_an_agent_that_crashes_or_does_nothing_counts_and_its_output_is_kept(
    project, command, stop, resolved
):
    project.python_agent("call()")
    project.agent(command, 'files = ["ours.py"]')
    trial = project.trial(model="nothing")
    assert (trial.status, trial.stop, trial.resolved) == ("graded", stop, resolved)
    assert "my last words" in project.output(trial)


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("no-such-program", "command not found"),
        ('"$AGENT_PYTHON" -c "import absent"', "No module named 'absent'"),
    ],
)
def test_one_that_could_not_start_is_an_infrastructure_error(project, command, says):
    project.agent(command)
    project.run("--scaffold", "ours", "--model", "nothing", expect=3)
    [trial] = project.stored().trials
    assert (trial.status, trial.resolved) == ("infra_error", None)
    assert "`ours` could not start" in trial.error
    assert says in trial.error


@pytest.mark.parametrize(("code", "is_noted"), [("import absent", True), ("call()", False)])
def test_the_report_says_when_it_never_called_the_model(project, code, is_noted):
    project.python_agent(code)
    project.agent('"$AGENT_PYTHON" "$AGENT_DIR/ours.py" 2>&1 | cat', 'files = ["ours.py"]')
    said = project.run("--scaffold", "ours", "--model", "nothing").stdout
    assert ("never called the model in 1 trial" in " ".join(said.split())) == is_noted


def test_where_it_cannot_run_no_arm_spends_anything(project):
    project.agent(FIX, "check = 'echo GLIBC_9 not found; false'")
    with StandIn() as server:
        said = project.run("--scaffold", "bash,ours", "--model", SONNET, expect=3).stderr
    assert "`ours` cannot run in the image of t0" in said
    assert "GLIBC_9 not found" in said
    assert server.served == []


def test_a_failed_installation_stops_the_run_and_says_why(tmp_path):
    project = AgentProject(tmp_path, tasks=3)
    project.agent(FIX, "install = 'echo no such release; false'")
    with StandIn() as server:
        said = project.run("--scaffold", "bash,ours", "--model", SONNET, expect=3).stderr
    assert (said.count("Installing for an agent"), "no such release" in said, server.served) == (1, True, [])
    assert "Installing what `install` makes failed" in said


def test_it_is_installed_once_for_each_version(project, monkeypatch):
    monkeypatch.setenv("SCAFFOLDBENCH_CACHE", str(project.root / "cache"))
    table = "install = 'echo $AGENT_VERSION >version'\nparameters = { version = '1', mood = 'calm' }"
    project.agent('cat "$AGENT_PREFIX/version"', table)
    for spec, version, installs in [("ours", "1", 1), ("ours:mood=keen", "1", 0), ("ours:version=2", "2", 1)]:
        shutil.rmtree(project.out, ignore_errors=True)
        assert project.output(project.trial(spec, "nothing")) == f"{version}\n"
        assert project.said.count("Installing for an agent") == installs


def test_at_the_step_limit_it_is_ended_and_its_patch_is_graded(project):
    project.python_agent(LOOP)
    with StandIn(lambda _: Say(calls=[("bash", {"command": FIX})])) as server:
        trial = project.trial(limits={"max_steps": 3})
    assert (trial.stop, trial.steps, trial.resolved, len(server.served)) == ("max_steps", 3, True, 3)
    assert trial.counts["tool_calls"] == 3


def test_a_call_that_is_under_way_when_it_exits_is_booked(project):
    project.python_agent("threading.Thread(target=call, daemon=True).start(); time.sleep(0.5)")
    with StandIn(delay=1.5) as server:
        trial = project.trial()
    assert (trial.usage, trial.usage_estimated) == (server.billed, False)
    assert server.billed.output


def test_an_outage_is_never_the_agents_failure(project, monkeypatch):
    monkeypatch.setattr("scaffoldbench.model.rate_limiter.RetryPolicy.delay", lambda *_: 0)
    project.python_agent("call()")
    with StandIn(faults=lambda _: 503), pytest.raises(Exception, match="gave up after 10"):
        project.trial()
    assert [trial.status for trial in project.stored().trials] == ["infra_error"]


def test_a_new_price_of_a_listed_model_buys_nothing_again(project):
    def run(price):
        project.python_agent("call(model='small')", f'models = ["anthropic/small:price={price}"]')
        return project.trial()

    with StandIn() as server:
        first, second = run("1/1"), run("3/3")
    assert (len(server.served), second.cost_usd) == (1, pytest.approx(3 * first.cost_usd))
    assert [call.model for call in project.trace(second).all(Call)] == ["anthropic/small:price=3/3"]


def test_a_script_saved_on_windows_runs(project):
    project.agent('"$AGENT_DIR/ours.sh"', 'files = "ours.sh"')
    (project.root / "scaffolds/ours.sh").write_bytes(f"#!/bin/bash\r\n{FIX}\r\n".encode("utf-8-sig"))
    assert project.trial(model="nothing").resolved


@pytest.mark.docker
def test_it_needs_no_python_in_the_image_and_leaves_no_volume_of_the_run(tmp_path):
    import docker

    project = AgentProject(tmp_path, kind="docker")
    with (tmp_path / "tasks/toy/t0/task.toml").open("a") as file:
        file.write('[environment]\nsetup = ["rm -rf /opt/venv /usr/{bin,lib}/python* /lib/*/libssl*"]\n')
    project.python_agent(f"import ssl\n{LOOP}")
    engine = docker.from_env()
    assert project.trial(model="reference").resolved
    owners = {
        volume.attrs["Labels"].get("scaffoldbench.owner")
        for volume in engine.volumes.list()
        if volume.attrs["Labels"]
    }
    assert all((cache_dir("runs") / owner).exists() for owner in owners if owner)
