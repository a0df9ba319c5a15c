"""Reading `[agent]`, and the id of an arm that has one."""

import re
from contextlib import chdir
from pathlib import Path

import pytest

from scaffoldbench import InputError
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.experiment.plan import Plan
from tests.support.outside import AgentProject


def arm_of(project, scaffold="ours", **overrides):
    with chdir(project.root):
        return Plan.of(
            load_experiment(None, {"scaffolds": [scaffold], "models": ["nothing"], **overrides})
        ).arms[0]


def test_the_id_follows_the_version_and_the_files_but_not_comments_or_paths(tmp_path):
    def identity(folder, code="call()", pip="anthropic==2.25.0", scaffold="ours"):
        project = AgentProject(tmp_path / folder)
        project.python_agent(code, f'pip = ["{pip}"]')
        info = arm_of(project, scaffold).info
        return info.id, info.user_hash

    first = identity("a")
    assert identity("b", "call()  # a comment") == first
    changed = [identity("a", "call(); call()"), identity("a", pip="anthropic==2.24.0")]
    assert all(one != other for each in changed for one, other in zip(each, first, strict=True))
    specs = ("codex", "codex:version=0.168.0", "codex:compact_at=9")
    assert len({identity("a", scaffold=spec)[0] for spec in specs}) == 3


def test_a_parameter_chooses_the_release_that_is_installed(tmp_path):
    recipe = arm_of(AgentProject(tmp_path), "aider:version=0.85.0").scaffold.outside.recipe
    assert recipe.pip == ("aider-chat==0.85.0",)


def test_files_are_beside_the_scaffold_that_lists_them(tmp_path):
    project = AgentProject(tmp_path)
    project.write("scaffolds/ours.toml", 'extends = "openhands"\n[agent.parameters]\nsubagents = true')
    agent = arm_of(project).scaffold.outside
    assert ([path.name for path in agent.files], agent.settings.variables["AGENT_SUBAGENTS"]) == (
        ["run_openhands.py"],
        "true",
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[agent]", "ours.toml: agent: give either `command`"),
        ("[agent]\ncomand = 'x'", "unknown key `agent.comand`. Did you mean `command`?"),
        ("[agent]\ncommand = 'x'\nfiles = ['absent.py']", "scaffolds/absent.py. Correct the path"),
        ("[agent]\ncommand = 'x'\npython = 'new'", "`agent.python`: write a version such as"),
        ("[agent]\ncommand = 'x'\nown_files = ['$(reboot)']", "`agent.own_files`: list names"),
        ("[agent]\ncommand = 'x'\nown_files = ['*']", "`agent.own_files`: list names"),
        ("[agent]\ncommand = 'x'\nmodels = ['haiku']", "write `haiku` as anthropic/ID"),
        ("[agent]\ncommand = 'x'\nparameters.dir = 1", "`dir` cannot be a parameter"),
        ('[agent]\ncommand = "a\\u0000"', "NUL"),
        ("[agent]\nuse = 'json:JSONDecoder'", "needs a method `run("),
        ("[agent]\nuse = 'json:JSONDecoder'\npip = 'six'", "`pip` is for a `command`"),
        ("extends = 'bash'\n[agent]\ncommand = 'x'", "`system` is for scaffolds on our loop"),
        ("agent = 'claude'", "`agent` is 'claude'"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_fix(tmp_path, text, says):
    project = AgentProject(tmp_path)
    project.write("scaffolds/ours.toml", text)
    with pytest.raises(InputError, match=re.escape(says)):
        arm_of(project)


@pytest.mark.parametrize(
    ("scaffold", "overrides", "says"),
    [
        (
            "claude_code",
            {"compactions": ["none", "mask"]},
            "without --compaction, or set its threshold with `claude_code:compact_at",
        ),
        ("mini_swe_agent", {"compactions": ["mask"]}, "Run it without --compaction."),
        ("codex", {"plant_instruction": True}, "`plant_instruction` needs our loop"),
        ("codex:verison=1", {}, "Did you mean `version`?"),
        ("codex:compact_at=soon", {}, "`compact_at` is 'soon'"),
        ("codex:agent.parameters.compact_at=soon", {}, "`compact_at` is 'soon'"),
    ],
)
def test_a_bad_option_is_refused(tmp_path, scaffold, overrides, says):
    with pytest.raises(InputError, match=re.escape(says)):
        arm_of(AgentProject(tmp_path), scaffold, **overrides)


def test_the_files_in_the_docs_load(tmp_path):
    project, page = AgentProject(tmp_path), (Path(__file__).parents[2] / "docs/agents.md").read_text()
    files = re.findall(r"```toml\n(# (scaffolds/\w+\.toml)\n.*?)```", page, re.S)
    for text, name in files:
        project.write(name, text)
    assert [arm_of(project, name).scaffold.outside.recipe.conda for _, name in files] == [("nodejs",)] * 3


def test_a_file_with_the_real_key_never_enters_a_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdef")
    project = AgentProject(tmp_path)
    project.write("scaffolds/app/.env", "OPENAI_API_KEY=sk-0123456789abcdef")
    project.agent("true", 'files = ["app"]')
    with pytest.raises(InputError, match=r"app/\.env holds your API key"):
        arm_of(project)


@pytest.mark.parametrize(
    ("name", "text"),
    [("mine/task.toml", ""), ("runs/one/trials.jsonl", ""), ("rows.jsonl", '{"FAIL_TO_PASS": []}')],
)
def test_tasks_and_runs_never_enter_a_sandbox_among_its_files(tmp_path, name, text):
    project = AgentProject(tmp_path)
    project.write(f"scaffolds/app/{name}", text)
    project.agent("true", 'files = ["app"]')
    with pytest.raises(InputError, match=rf"ours\.toml.*app/{name}, so the agent could read the fixes"):
        arm_of(project)


@pytest.mark.parametrize(
    ("name", "says"),
    [("Short", "needs a method `run("), ("instance", "each trial needs an object of its own")],
)
def test_an_object_that_cannot_be_an_agent_is_refused(tmp_path, name, says):
    project = AgentProject(tmp_path)
    classes = "class Short:\n    def run(self, statement): ...\nclass Whole:\n    def run(self, *all): ..."
    project.write("mine.py", f"{classes}\ninstance = Whole()")
    with pytest.raises(InputError, match=re.escape(says)):
        arm_of(project, f"mine.py:{name}")


@pytest.mark.parametrize("name", ["model_config", "json", "schema"])
def test_a_parameter_can_have_any_name(tmp_path, name):
    project = AgentProject(tmp_path)
    project.agent("true", f"parameters.{name} = 1")
    assert arm_of(project, f"ours:{name}=2").scaffold.outside.settings.parameters == {name: 2}
