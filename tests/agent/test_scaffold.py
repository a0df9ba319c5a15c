import shutil

import pytest

from scaffoldbench import lookup
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.errors import InputError

PARTS = {
    "tool.py": "def greet(workspace, name: str):\n    return name\n",
    "hook.py": "def allow(workspace, call):\n    return None\n",
    "house.md": "Use tabs.\n",
    "skills/a/SKILL.md": "---\ndescription: A skill.\n---\nDo it.\n",
    "skills/a/helper.sh": "true\n",
}
USING_PARTS = """
tools.greet.use = "tool.py:greet"
hooks.allow.use = "hook.py:allow"
instructions.include = ["house.md"]
skills.folders = ["skills"]
"""


def differences(one, other):
    one, other = (Scaffold.load(name).content(for_id=False) for name in (one, other))
    keys = {key for key in {*one, *other} - {"tools"} if one.get(key) != other.get(key)}
    tools = [*one["tools"], *other["tools"]]
    return keys | {tool["name"] for tool in tools if tools.count(tool) == 1}


def test_the_built_in_scaffolds_differ_only_in_what_they_claim():
    assert differences("bash", "str_replace") == {"read_file", "grep", "create", "str_replace"}
    assert differences("str_replace", "search_replace") == {"str_replace", "search_replace"}
    assert differences("str_replace", "repomap") == {"repomap"}
    assert differences("str_replace", "repomap:repomap=false") == set()


@pytest.mark.parametrize("part", PARTS)
def test_content_follows_every_file_that_matters_and_not_its_place(
    scaffold, tmp_path, tmp_path_factory, part
):
    before = Scaffold.load(scaffold(USING_PARTS, PARTS)).content(for_id=True)
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "project")
    assert Scaffold.load(str(moved / "mine.toml")).content(for_id=True) == before
    (moved / part).write_text(f"{PARTS[part]}more = 1\n")
    assert Scaffold.load(str(moved / "mine.toml")).content(for_id=True) != before


def test_files_are_found_beside_the_scaffold_that_named_them(scaffold, tmp_path):
    scaffold(USING_PARTS, PARTS)
    (tmp_path / "other").mkdir()
    child = scaffold('hooks.allow.tools = ["greet"]', extends="../mine.toml", name="other/child")
    assert "greet" in Scaffold.load(child).tool_defs


def test_a_users_scaffold_can_extend_the_built_in_of_its_name(tmp_path, monkeypatch):
    (tmp_path / "scaffolds").mkdir()
    (tmp_path / "scaffolds/bash.toml").write_text('extends = "bash"\nsystem = "Be brief."')
    monkeypatch.chdir(tmp_path)
    loaded = Scaffold.load("bash")
    assert (lookup.find("scaffolds", "bash").parent.samefile("scaffolds"), list(loaded.tool_defs)) == (
        True,
        ["bash"],
    )
    assert loaded.settings.system == "Be brief."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("plannning = true", "Did you mean `planning`"),
        ("subagent.max_step = 3", "Did you mean `max_steps`"),
        ("planning = true", "no tool is read-only"),
        ("subagent.tools = ['bsh']", "subagent.tools: there is no tool `bsh`. Did you mean `bash`"),
        ("tools.bash = false", "has no tools"),
        ("tools.bsh = false", "no `tools.bsh` to turn off. Did you mean `bash`"),
        ("tools.bsh.enabled = false", "no `tools.bsh` to turn off"),
        ("tools.nap.use = 'asyncio:sleep'", "must be a plain `def`"),
        ("[tools.reed_file]", "Did you mean `read_file`"),
        ("tools.bash.hide = ['command']", "is required"),
        ("tools.read_file.settings.max_line = 3", "Did you mean `max_lines`"),
        ("tools.search_replace.settings.threshold = 95", "`threshold` is 95"),
        ("tools.mine.use = 'gone.py:tool'", "tools.mine: `gone.py:tool` cannot be imported"),
        ("tools.'a b'.use = 'bash'", "no tool name"),
        ("tools.task.use = 'grep'\nsubagent = true", "adds a tool of that name"),
        ("hooks.a.pattern = '('", "regular expression"),
        ("hooks.a.use = 'os:getcwd'", "must name a function"),
        ("rules.a.paths = ['/']", "rules.a.paths"),
        ("skills.folders = ['.']", "holds no SKILL.md"),
        ("mcp.a = {}", "either `command` or `url`"),
        ("padding = 9999", "less than or equal to 250"),
        ("task = '{{ issue }}'", "It can use `statement`"),
    ],
)
def test_a_mistake_is_named_with_its_file(scaffold, text, message):
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        Scaffold.load(scaffold(text, extends="bash"))


def test_extending_in_a_circle_is_refused(scaffold):
    scaffold("", extends="mine", name="other")
    with pytest.raises(InputError, match="circle"):
        Scaffold.load(scaffold("", extends="other"))


def test_several_parents_each_add_their_own_change(tmp_path):
    (tmp_path / "both.toml").write_text('extends = ["search_replace", "repomap"]')
    assert differences(str(tmp_path / "both.toml"), "search_replace") == {"repomap"}
