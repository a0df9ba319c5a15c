"""A cut of benchmarks/compaction.py, which runs every strategy with every scaffold for 200 steps."""

from itertools import cycle

import pytest

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.analysis.simulation import Simulation
from scaffoldbench.context.load import load_compactor
from scaffoldbench.errors import InputError
from scaffoldbench.record.events import Call, Compaction
from tests.support.conversation import LOCAL
from tests.support.long_trial import FILES, SCAFFOLDS, STRATEGIES, WINDOW, long_trial
from tests.support.sandboxes import sandbox_with

PAIRS = list(zip(SCAFFOLDS, cycle(STRATEGIES)))


@pytest.fixture(scope="module")
def sandbox():
    with sandbox_with(FILES) as sandbox:
        yield sandbox


def assert_clean(outcome, server, stop="done"):
    assert (outcome.end.stop, server.rejected) == (stop, [])
    assert outcome.ledger.usage == server.billed


@pytest.mark.parametrize(("scaffold", "compaction"), PAIRS)
@pytest.mark.slow
def test_a_noisy_trial_completes_in_a_small_window(sandbox, missing, scaffold, compaction):
    try:
        loaded = Scaffold.load(scaffold)
    except InputError as error:
        missing(str(error))
    outcome, server = long_trial(sandbox, loaded, compaction, steps=45)
    assert_clean(outcome, server)
    assert server.overflows == 0
    assert outcome.counts["compactions"]


@pytest.mark.parametrize("compaction", ["none", "drop_thinking"])
def test_the_controls_overflow_cleanly(sandbox, compaction):
    assert_clean(*long_trial(sandbox, "bash", compaction), stop="context_overflow")


def test_the_servers_summaries_are_booked_counted_and_audited(sandbox):
    outcome, server = long_trial(sandbox, "memory", "server:mode=compact:at=60k", steps=45, window=100_000)
    assert_clean(outcome, server)
    (compaction,) = outcome.trace.all(Compaction)
    assert compaction.tokens_before > 55_000 > 10 * compaction.tokens_after
    assert "Your plan:" in outcome.requests[compaction.step].messages[-1].text
    splits = TrialAudit(outcome.trace).main.splits
    assert sum(sum(split.values()) for split in splits) == server.billed.prompt
    assert splits[compaction.step]["user_turns"] == 0 < splits[compaction.step]["summaries_and_memory"]


@pytest.mark.parametrize(
    ("model", "steps"),
    [pytest.param("anthropic/claude-sonnet-5-5", 200, marks=pytest.mark.slow), (LOCAL, 60)],
)
def test_whatif_predicts_the_bill_of_really_running_a_strategy(sandbox, model, steps):
    recorded, _ = long_trial(sandbox, "search_replace", "none", steps=steps, window=10**6, model=model)
    replay = Simulation(recorded.trace)
    assert replay.under(load_compactor("none"), None).usage == recorded.ledger.usage
    for compaction in ("fifo", "mask"):
        outcome, server = long_trial(sandbox, "search_replace", compaction, steps=steps, model=model)
        assert_clean(outcome, server)
        assert len(outcome.trace.all(Call)) == steps
        predicted = replay.under(load_compactor(compaction), WINDOW)
        assert predicted.cost_usd == pytest.approx(outcome.ledger.cost_usd, rel=0.03)
        assert predicted.cost_usd != pytest.approx(recorded.ledger.cost_usd, rel=0.03)
