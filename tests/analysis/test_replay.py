import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaffoldbench.analysis.replay_window import MessageFacts, ReplayWindow
from scaffoldbench.analysis.simulation import Simulation
from scaffoldbench.analysis.summaries import SummaryText
from scaffoldbench.analysis.token_estimator import text_features
from scaffoldbench.analysis.unit_prices import unit_prices
from scaffoldbench.analysis.whatif import whatif
from scaffoldbench.context.load import load_compactor
from scaffoldbench.context.output_filter import OutputSettings
from scaffoldbench.errors import TrialEnded
from scaffoldbench.model.prices import price
from scaffoldbench.record.folder import TRACE, Run
from scaffoldbench.record.messages import Text
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.whatif import whatif_tables
from tests.support.audits import ran, read, stored
from tests.support.runs import make_run
from tests.support.windows import Session, did, lines, size

LONG_NOTES = json.dumps({"goal": "Fix it.", "done": [f"Looked at part {n}." for n in range(20)]})


def random_session(seed, spec, window):
    chance = random.Random(seed)
    session = Session(spec, window, tools=("bash", "read_file", "recall")[: 2 + seed % 2], builtin=True)
    for step in range(45):
        path, text = f"f{chance.randrange(3)}.py", lines(round(chance.lognormvariate(2, 1.2)), f"s{step}")
        choices = [
            read(path, text or "empty"),
            ran(f"sed -i s/a/b/ {path}", ""),
            ran("pytest", text or "ok", kind="test"),
            did("Edited.", "edit", written=True, kind="edit", path=path),
            did("Saved.", "plan", {"text": f"- [ ] {step}"}, kind="plan"),
        ]
        if step == 30 and seed % 3 == 0:
            session.system += (Text(text="A later rule."),)
        actions = chance.sample(choices, chance.choice([0, 1, 1, 1, 2]))
        try:
            session.step(*actions, thinking=chance.choice([None, "Let me think."]))
        except TrialEnded:
            break
    return session


@pytest.mark.parametrize(("seed", "window"), [(0, None), (1, 3000), (2, 6000), (3, 12_000)])
@pytest.mark.parametrize(
    "spec",
    [
        *("none", "fifo:at=2000", "fifo:at=1500:keep_task=false", "mask:keep=3:batch=4", "mask:on=tests"),
        *("selective:keep=2:batch=3", "summary:at=2500", "hybrid:at=2000:keep=3", "drop_thinking:keep=2"),
    ],
)
def test_the_quick_window_gives_the_views_of_the_real_one(spec, seed, window):
    real = random_session(seed, spec, window)
    calls = Session(builtin=True).calls
    quick = ReplayWindow(load_compactor(spec).new(), OutputSettings(), window, calls)
    quick.begin(real.history, MessageFacts())
    for step, sent in enumerate(real.views):
        view, messages = quick.step(sent, 1 + 2 * step)
        assert (view.system, view.options, messages) == (sent.system, sent.options, sent.messages)
        quick.counted(size(sent))
    assert calls.trace.events_written >= len(real.compactions)


@pytest.mark.parametrize("spec", ["summary:at=2500", "hybrid:at=2000:keep=3", "state"])
def test_an_arms_own_summaries_are_replayed_from_its_trace(tmp_path, spec):
    session = Session(spec, answer=LONG_NOTES).steps(30, did(lines(40)), say="I will go on. " * 30)
    result = whatif(stored(tmp_path, session), [load_compactor(spec)])
    recorded, (own,) = result.arms[0].recorded, result.arms[0].strategies
    assert own.summaries == {"recorded": len(session.summary_requests)} != {"recorded": 0}
    assert own.usage.output == recorded.usage.output
    assert own.usage.prompt == pytest.approx(recorded.usage.prompt, rel=0.02)
    assert "600" not in str(whatif_tables(result))


def test_a_trace_that_compacted_at_every_step_still_shows_the_size_of_its_text():
    state, whole = (Session(spec).steps(20, did("0x3f9a 77e1\n" * 90)) for spec in ("state", "none"))
    predicted = Simulation(state.trace.so_far()).under(load_compactor("none"), None)
    assert predicted.usage.prompt == pytest.approx(whole.ledger.usage.prompt, rel=0.05)


def test_other_settings_get_summaries_of_the_runs_sizes_before_a_constant(tmp_path):
    def session(spec):
        return Session(spec, answer=LONG_NOTES).steps(30, did(lines(40)))

    sessions = {"whole": session("none"), "summary": session("summary:at=2500")}
    real = session("summary:at=1500").ledger.usage
    run = make_run(
        tmp_path / "run",
        dict.fromkeys(sessions, "1"),
        trial=lambda arm, *_: {"folder": arm, "counts": {"compactions": len(sessions[arm].compactions)}},
    )
    for name, each in sessions.items():
        (run.path / name).mkdir()
        (run.path / name / TRACE).write_text(
            "".join(f"{e.model_dump_json()}\n" for e in each.trace.so_far().events)
        )
    strategy = load_compactor("summary:at=1500")
    for arm in whatif(Run.load(run.path), [strategy]).arms:
        (predicted,) = arm.strategies
        assert set(predicted.summaries) == {"run"}
        assert predicted.usage.total == pytest.approx(real.total, rel=0.05)
    alone = Simulation(sessions["whole"].trace.so_far()).under(strategy, None)
    assert set(alone.summaries) == {"assumed"}
    assert alone.usage.output > 2 * real.output


def test_a_shorter_limit_bills_less_of_a_summary_but_all_its_reasoning():
    summary = SummaryText("word " * 800, output=1300)
    assert [summary.billed_within(limit) for limit in (None, 1500, 400)] == [1300, 1300, 700]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from(["anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro", "openai/m:price=1/2/0.1/3"]),
    st.sampled_from([0, 1, 50_000, 100_000, 100_001]),
    st.sampled_from([0, 100_000]),
    st.integers(0, 1),
    st.sampled_from([None, "5m", "1h"]),
)
def test_unit_prices_give_the_price_of_a_call_on_both_sides_of_a_tier(model, fresh, read, written, ttl):
    usage = Usage(input=fresh, cache_read=read, cache_write=written, output=700)
    assert unit_prices(model, usage.prompt, ttl).of(usage) == pytest.approx(price(model, usage, ttl))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aZ019 \n_.é字", max_size=30), max_size=5))
def test_features_counted_in_one_pass_are_those_of_each_text(texts):
    def features(text):
        words, symbols = re.findall("[A-Za-z]+", text), re.findall(r"\d{1,3}|\n|[_.]+", text)
        return [len(text), len("".join(words)), len(words), len(symbols), len(text.encode()) - len(text), 1]

    assert text_features([Text(text=text) for text in texts]).tolist() == list(map(features, texts))
