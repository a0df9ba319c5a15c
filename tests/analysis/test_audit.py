import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.analysis.audit.residency import SEGMENTS, apportion
from scaffoldbench.analysis.prompt_cache import private_cost
from scaffoldbench.analysis.whatif import whatif
from scaffoldbench.context.load import load_compactor
from scaffoldbench.errors import InputError
from scaffoldbench.model.prices import price
from scaffoldbench.record.folder import Run
from scaffoldbench.record.messages import Text
from scaffoldbench.report.audit import audit_tables
from tests.support.audits import read, stored
from tests.support.cli import scaffoldbench
from tests.support.conversation import CLAUDE, Conversation
from tests.support.runs import make_run
from tests.support.standin import StandIn
from tests.support.windows import Session, did, lines, size


def test_the_figures_of_a_trial_worked_out_by_hand(tmp_path):
    session = Session(tools=("bash", "read_file", "unused"))
    session.system += tuple(
        Text(text=lines(9, s), segment=s) for s in ("instruction_files", "skill_descriptions")
    )
    session.step(read("a.py"))
    session.steps(3, did(lines(400), arguments={"command": "git log"}))
    session.step(did("", arguments={"command": "sed -i s/x/y/ a.py"}))
    session.step()
    patch = "".join(f"-total_{n} = compute({n})\n" for n in range(10, 25))
    (arm,) = audit(stored(tmp_path, session, patch)).arms
    sizes = list(map(size, session.views))
    assert arm.input_tokens == sum(arm.segments.values()) == arm.retention_integral == sum(sizes)
    assert [name for name, tokens in arm.segments.items() if not tokens] == ["summaries_and_memory"]
    assert arm.prefix_tax == pytest.approx(sizes[0], abs=12)
    assert arm.peak_tokens == sizes[-1]
    # The file was read at the first step and sent five times; the logs, four, three and two times.
    file, log = sizes[1] - sizes[0], sizes[2] - sizes[1]
    assert arm.segments["retrieved_code"] == pytest.approx(5 * file, rel=0.03)
    assert arm.relevance_density == pytest.approx(5 * file / sum(sizes), rel=0.03)
    assert (arm.by_command[0].name, arm.by_command[0].calls) == ("git log", 3)
    assert arm.by_command[0].input_tokens == pytest.approx(9 * log, rel=0.01)
    assert (arm.tools_defined, arm.tools_called) == (["bash", "read_file", "unused"], ["bash", "read_file"])
    assert (arm.repeated_calls, arm.loop_rate, arm.turns_to_first_edit) == (2, 1, 5)
    assert arm.read_utilisation == pytest.approx(0.25, abs=0.01)
    assert arm.read_coverage_on_failures == 1
    assert [(c.name, c.input_tokens) for c in arm.by_category] == [("bugs", sum(sizes))]
    cap = arm.cleanups[0]
    assert "`git log`" in cap.action
    assert cap.tokens == pytest.approx(9 * log * (1 - 4000 / len(lines(400))), rel=0.02)
    assert cap.cost_usd is None


def test_a_compaction_shows_in_string_survival_refetches_and_summariser_usage(tmp_path):
    session = Session("summary:keep=1:on=tests", tools=("bash", "read_file"))
    session.step(read("b.py"), did("KeyError: 'lost'"))
    session.step(did("KeyError: 'also lost'"))
    session.step(did("1 passed", kind="test"), read("c.py"))
    session.step(read("b.py"), read("c.py"))
    session.step()
    result = audit(stored(tmp_path, session))
    (arm,) = result.arms
    assert (arm.compactions.count, arm.compactions.refetches, arm.compactions.string_survival) == (1, 1, 0)
    assert arm.compactions.compression_ratio == pytest.approx(1.8, abs=0.15)
    assert arm.compactions.forced == 0
    assert arm.compactions.summariser_usage.input == size(session.summary_requests[0])
    assert arm.input_tokens == sum(arm.segments.values()) == session.ledger.usage.prompt
    assert arm.read_coverage_on_failures == 0
    assert "arm: summaries by test/model (1)." in [note for t in audit_tables(result) for note in t.notes]


def test_the_audit_says_that_a_compaction_was_forced(tmp_path):
    result = audit(stored(tmp_path, Session("mask:keep=10", 20_000).steps(7, did("some words\n" * 1200))))
    assert result.arms[0].compactions.forced == result.arms[0].compactions.count > 0
    assert any(note.startswith("Forced:") for table in audit_tables(result) for note in table.notes)


@given(st.integers(0, 10**7), st.lists(st.floats(0, 1e6), min_size=9, max_size=9))
def test_segments_always_sum_to_the_providers_count(total, weights):
    shares = apportion(total, dict(zip(SEGMENTS, weights, strict=True)))
    assert sum(shares.values()) == total
    assert min(shares.values()) >= 0


def test_the_private_cost_is_what_the_first_trial_paid_for_the_same_calls():
    with StandIn(lambda seen: "Go on."):
        first, second = Conversation(), Conversation()
        first.steps(3)
        second.steps(1)
        second.messages[-1] = second.messages[-1].user("Go up.")
        second.steps(2)
    assert second.ledger.cost_usd < first.ledger.cost_usd == private_cost(first.trace.so_far())
    assert private_cost(second.trace.so_far()) == pytest.approx(first.ledger.cost_usd)
    assert first.calls[0].bill.cost_usd == price(CLAUDE, first.calls[0].bill.usage)


def test_runs_without_traces_and_the_servers_strategy_are_refused(tmp_path):
    run = make_run(tmp_path / "run", {"arm": "1"})
    with pytest.raises(InputError, match="has no traces"):
        audit(run)
    with pytest.raises(InputError, match="has no traces"):
        whatif(run, [load_compactor("mask")])
    with pytest.raises(InputError, match="cannot be replayed"):
        whatif(run, [load_compactor("server")])


def test_whatif_replays_a_compacted_trial_from_its_whole_history(tmp_path):
    compacted, whole = (Session(name).steps(12, did(lines(40))) for name in ("summary:at=1500", "none"))
    run = stored(tmp_path, compacted)
    (arm,) = whatif(run, [load_compactor("none")]).arms
    assert arm.recorded.summariser_tokens > 0 == arm.strategies[0].summariser_tokens
    assert arm.strategies[0].usage.prompt == pytest.approx(whole.ledger.usage.prompt, rel=0.02)
    assert whatif(run, [load_compactor("none")], 2000).arms[0].strategies[0].overflows == 1


@pytest.fixture(scope="module")
def public_run(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trajectories")
    with tarfile.open(shared_data / "trajectories.tar.xz") as archive:
        archive.extractall(folder / "in", filter="data")
    scaffoldbench("import", folder / "in", "--out", folder / "run")
    return folder / "run"


def test_the_audit_of_public_trajectories_gives_their_published_totals(public_run):
    arms = json.loads(scaffoldbench("audit", public_run, "--json").stdout)["arms"]
    assert [
        (a["trials"], a["calls"], a["input_tokens"], a["usage"]["cache_read"], a["usage"]["output"])
        for a in arms
    ] == [
        (20, 722, 10_335_914, 8_421_910, 182_925),
        (12, 982, 20_197_105, 19_924_032, 202_614),
    ]
    assert all(len(a["segments"]) == 9 and sum(a["segments"].values()) == a["input_tokens"] for a in arms)


def test_public_trajectories_get_only_advice_that_a_prompt_can_follow(public_run):
    gemini, deepseek = audit(Run.load(public_run)).arms
    assert "`ls`" in gemini.cleanups[0].action
    for each in (*gemini.cleanups, *deepseek.cleanups):
        assert each.action.startswith("Tell the agent")
        assert not each.is_a_setting
        assert not any(f"`{reader}`" in each.action for reader in ("cat", "nl", "sed"))


def test_masking_every_turn_sends_fewer_tokens_and_costs_more_than_masking_in_batches(public_run):
    strategies = [load_compactor(spec) for spec in ("none", "mask", "mask:batch=1")]
    for arm in whatif(Run.load(public_run), strategies).arms:
        none, batched, eager = arm.strategies
        assert (none.usage, none.cost_usd) == (arm.recorded.usage, arm.recorded.cost_usd)
        assert eager.usage.prompt < batched.usage.prompt < none.usage.prompt
        assert eager.cost_usd > batched.cost_usd
