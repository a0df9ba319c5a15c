import json
import shlex

import pytest

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.analysis.whatif import whatif
from scaffoldbench.context.load import load_compactor
from scaffoldbench.experiment.experiment import load_experiment
from scaffoldbench.record.events import Call
from scaffoldbench.record.messages import Message, Text
from scaffoldbench.report.advice_commands import with_commands
from scaffoldbench.report.audit import audit_tables, best_advice
from scaffoldbench.report.table import Command
from scaffoldbench.task.select import Selection
from tests.support.audits import billed, ran, read, stored
from tests.support.cli import scaffoldbench
from tests.support.conversation import CLAUDE
from tests.support.windows import TASK, Session, did, lines, size

MAP = "<repository_map>\n" + "".join(f"src/part{n}.py:\n{lines(6, ' 1 def')}\n" for n in range(60))
TOOLS = ("bash", "read_file", "grep", "create", "str_replace")


def session_with_map(**options):
    session = Session(**options)
    opening = Message(role="user", blocks=(Text(text=MAP, segment="retrieved_code"), Text(text=TASK)))
    session.history[0] = opening
    session.trace._stored.events.clear()
    session.trace._stored.message_ids.clear()
    session.trace.turn(opening)
    return session


def advice(tmp_path, trace, scaffold="str_replace", **options):
    run = stored(tmp_path, trace, scaffold=scaffold, model=CLAUDE, **options)
    return with_commands(audit(run), run).arms[0].cleanups


def one(cleanups, words):
    return next((each for each in cleanups if words in each.action), None)


def test_the_map_has_its_own_row_and_counts_in_the_fixed_tokens_of_a_call(tmp_path):
    session = session_with_map().steps(5, read("a.py"))
    result = audit(stored(tmp_path, session, scaffold="repomap"))
    (arm,) = result.arms
    first, without = size(session.views[0]), size(Session().view())
    assert arm.fixed_tokens.total == pytest.approx(first, rel=0.001)
    assert arm.fixed_tokens.repo_map == pytest.approx(first - without, rel=0.01)
    assert arm.repo_map_tokens == pytest.approx(5 * arm.fixed_tokens.repo_map, abs=1)
    assert (len(arm.segments), sum(arm.segments.values())) == (9, arm.input_tokens)
    tables = {table.title: table for table in audit_tables(result)}
    rows = {
        name: int(cell.split()[0].replace(",", "")) for name, cell in tables["Input tokens by segment"].rows
    }
    assert (rows["repo map"], sum(rows.values())) == (arm.repo_map_tokens, arm.input_tokens)
    assert tables["Context audit"].rows[0][1] == f"{first:,}"
    drop = one(arm.cleanups, "repo map")
    assert (drop.scaffold_parameters, drop.tokens) == ({"repomap": "false"}, arm.repo_map_tokens)


def test_the_part_of_a_map_that_led_the_agent_to_a_file_is_kept(tmp_path):
    session = session_with_map(tools=TOOLS)
    for number in (0, 1, 2):
        session.step(read(f"src/part{number}.py"))
    cut = one(advice(tmp_path, billed(session.steps(3)), "repomap"), "repo map")
    assert cut.scaffold_parameters == {"repomap.tokens": "256"}
    assert "0 of 55 cut files" in cut.risk


@pytest.mark.parametrize(
    ("shown", "then", "led"),
    [
        ("nothing", "cat src/part59.py", 1),
        ("test_part59.py", "cat src/part59.py", 1),
        ("nothing", "cat test_part59.py part59.pyi", 0),
    ],
)
def test_a_files_name_inside_a_longer_one_is_another_name(shown, then, led, tmp_path):
    session = session_with_map(tools=TOOLS)
    session.step(ran("ls", shown))
    session.steps(30, ran(then, "ok"))
    assert f"{led} of 60 cut files" in one(advice(tmp_path, billed(session), "repomap"), "repo map").risk


def test_cutting_output_saves_what_the_cache_would_have_charged_for_it(tmp_path):
    def trace(**gate):
        return billed(Session(**gate).steps(2, ran("make", lines(400))).steps(8, ran("ls", "a.py")))

    whole, cut = trace(), trace(max_tokens=1000)
    real = sum(a.bill.cost_usd - b.bill.cost_usd for a, b in zip(whole.all(Call), cut.all(Call), strict=True))
    cap = one(advice(tmp_path, whole, "bash"), "Cut command output at 1,000 tokens")
    assert cap.cost_usd == pytest.approx(real, rel=0.03)
    assert "`make`" in cap.action


@pytest.mark.parametrize(
    ("command", "before", "then", "is_advised"),
    [
        ("make", "nothing", "ls", True),
        ("cat a.py", "nothing", "ls", False),
        ("git log; cat a.py", "nothing", "ls", False),
        ("make", "nothing", "cat deep_clue.c", False),
        ("make", "see deep_clue.c", "cat deep_clue.c", True),
        ("make", "see not_deep_clue.c and deep_clues.c", "cat deep_clue.c", False),
    ],
)
def test_text_that_was_needed_later_is_not_counted_as_saved(tmp_path, command, before, then, is_advised):
    session = Session()
    session.step(ran("ls", before))
    session.step(ran(command, f"{lines(200)}\nerror in deep_clue.c\n{lines(200)}"))
    session.steps(6, ran(then, "ok"))
    assert bool(one(advice(tmp_path, billed(session), "bash"), "Cut command output")) == is_advised


def test_reads_are_never_capped_and_a_failure_behind_a_pipe_is_no_pass(tmp_path):
    session = Session(tools=("bash", "read_file")).steps(3, read("a.py", lines(900)))
    session.steps(3, ran("pytest | tail -90", f"FAILED test_a\n{lines(90)}", kind="test"))
    assert advice(tmp_path, billed(session)) == []


def test_masking_is_advised_at_whatifs_figure_and_only_where_it_outweighs_the_lost_cache(tmp_path):
    def trace(steps):
        session = Session()
        for step in range(steps):
            session.step(ran("make", lines(80, f"step{step}")))
        return billed(session)

    assert advice(tmp_path / "short", trace(22), "bash") == []
    run = stored(tmp_path, trace(90), scaffold="bash", model=CLAUDE)
    (mask,) = audit(run).arms[0].cleanups
    (arm,) = whatif(run, [load_compactor(mask.compaction)]).arms
    assert mask.cost_usd == pytest.approx(arm.recorded.cost_usd - arm.strategies[0].cost_usd)


def test_masking_is_charged_for_a_file_that_is_edited_after_its_read_has_gone(tmp_path):
    def saving(edited):
        session = Session(tools=("bash", "read_file"))
        session.step(read("a.py", lines(600)))
        session.steps(80, ran("make", lines(80)))
        session.steps(2, did("Edited.", "bash", {"path": edited}, kind="edit", path=edited))
        return next(each for each in advice(tmp_path / edited, billed(session)) if each.compaction)

    needed, not_needed = saving("a.py"), saving("b.py")
    assert ("1 of 2 edits" in needed.risk, "0 of 2 edits" in not_needed.risk) == (True, True)
    assert needed.cost_usd < not_needed.cost_usd


@pytest.mark.parametrize(("ttl", "pause", "better"), [(None, 1, "5m"), ("5m", 600, "1h"), ("1h", 1, "5m")])
def test_the_caches_lifetime_is_advised_where_another_would_cost_less(tmp_path, ttl, pause, better):
    session = Session()
    session.system += (Text(text=lines(200)),)
    session.steps(12, ran("make", lines(20)))
    had, would = (billed(session, *how).all(Call) for how in ((ttl, pause), (better, 1)))
    best = advice(tmp_path, billed(session, ttl, pause), "bash")[0]
    assert best.model_parameters == {"cache": better}
    assert best.cost_usd == pytest.approx(
        sum(c.bill.cost_usd for c in had) - sum(c.bill.cost_usd for c in would)
    )


def wasteful():
    session = session_with_map(tools=(*TOOLS, "skill"))
    session.system += (Text(text=lines(60), segment="skill_descriptions"),)
    session.tools = tuple(tool.model_copy(update={"description": lines(30)}) for tool in session.tools)
    for step in range(25):
        session.step(ran("make", lines(200, f"step{step}")), ran("pytest", lines(40), kind="test"))
    return billed(session, ttl=None)


@pytest.mark.parametrize("scaffold", [None, "claude_code"])
def test_an_agent_that_is_not_ours_gets_no_advice_about_our_settings(tmp_path, scaffold):
    cleanups = advice(tmp_path, wasteful(), scaffold)
    assert len(cleanups) >= 5
    assert not any(each.is_a_setting or each.command for each in cleanups)
    assert all("Tell the agent" in each.action or "agent's own settings" in each.action for each in cleanups)


@pytest.mark.slow
def test_every_command_plans_the_arm_beside_the_changed_one_when_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "it's mine.toml").write_text('extends = ["repomap", "skills"]')
    select = Selection(ids=("semver-bump-unnumbered",))
    options = {"scaffold": "it's mine.toml:repomap.tokens=5000", "model": f"{CLAUDE}:cache=off"}
    run = stored(tmp_path, wasteful(), select=select, k=3, context_window=150_000, **options)
    cleanups = json.loads(scaffoldbench("audit", run.path, "--json", cwd=tmp_path).stdout)["arms"][0][
        "cleanups"
    ]
    assert len(cleanups) == 7
    assert [each["cost_usd"] for each in cleanups] == sorted(
        (each["cost_usd"] for each in cleanups), reverse=True
    )
    for each in cleanups:
        program, *words = shlex.split(each["command"])
        plan = scaffoldbench(*words, "--dry-run", cwd=tmp_path, env={"ANTHROPIC_API_KEY": "none"})
        assert program == "scaffoldbench"
        assert "6 trials" in plan.stdout, plan.stdout
    narrow = scaffoldbench("audit", run.path, cwd=tmp_path, env={"COLUMNS": "60"}).stdout
    assert cleanups[0]["command"] in narrow.splitlines()
    table = best_advice(run)
    assert [row[2] for row in table.rows] == [each["action"] for each in cleanups[:3]]
    assert [note for note in table.notes if isinstance(note, Command)] == [c["command"] for c in cleanups[:3]]
    (tmp_path / "it's mine.toml").unlink()
    assert "`:output.max_tokens=1000`" in scaffoldbench("audit", run.path, cwd=tmp_path).stdout


def test_a_command_names_the_runs_own_experiment_for_the_settings_that_no_option_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evals").mkdir()
    (tmp_path / "evals" / "run.toml").write_text("k = 4\n[limits]\nmax_seconds = 99\n[select]\nsample = 2")
    ran_with = dict(load_experiment("run", {"k": 5}))
    del ran_with["scaffolds"]
    command = advice(tmp_path, wasteful(), "bash", **ran_with)[0].command
    assert command.startswith("scaffoldbench run run -k 5 --scaffold bash")


@pytest.mark.parametrize(
    "scaffold",
    ["memory", "navigator", "delegate", "hooks", "rules", "bash:padding=5", "str_replace:planning=true"],
)
def test_a_scaffold_still_loads_without_the_tools_that_it_is_advised_to_drop(tmp_path, scaffold):
    loaded = Scaffold.load(scaffold)
    added = ["task"] * bool(loaded.settings.subagent) + ["crm_get_lead"] * bool(loaded.settings.padding)
    session = Session(tools=(*loaded.tool_defs, *added))
    session.tools = tuple(tool.model_copy(update={"description": lines(30)}) for tool in session.tools)
    removal = one(advice(tmp_path, billed(session.steps(3, ran("ls", "a.py"))), scaffold), "never called")
    words = shlex.split(removal.command)
    _, changed = words[words.index("--scaffold") + 1].split(",")
    assert Scaffold.load(changed).content(for_id=True) != loaded.content(for_id=True)
