"""Small traces whose right figures were worked out by hand."""

import pytest

from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.analysis.simulation import Simulation
from scaffoldbench.analysis.whatif import whatif
from scaffoldbench.context.load import load_compactor
from scaffoldbench.model.prices import price
from scaffoldbench.record.events import Start
from scaffoldbench.record.folder import Run
from scaffoldbench.record.messages import Message, Reply, Request, Text, ToolCall, ToolResult, ToolSpec
from scaffoldbench.record.trace import Trace, TraceWriter
from scaffoldbench.record.usage import Bill, Usage
from scaffoldbench.report.whatif import whatif_tables
from tests.support.audits import billed, ran, stored
from tests.support.conversation import CLAUDE
from tests.support.windows import Session, did, lines

PRICED = "openai/paid:price=1/5/0.1/2"
FREE = "openai/local:price=0/0/0/0"
DONE = Message(role="assistant", blocks=(Text(text="Done."),))


def converse(writer, model, usages, *, ttl=None, tools=(), last=DONE, output_lines=300):
    """A call for each usage, and a `make` between them."""
    specs = tuple(ToolSpec(name=name, description=lines(40), parameters={}) for name in tools)
    messages, output = [Message.user("Fix it.")], lines(output_lines)
    writer.turn(messages[0])
    for writer.step, usage in enumerate(usages, 1):
        call = ToolCall(id=f"{writer.span} {writer.step}", name="bash", arguments={"command": "make"})
        turn = [
            Message(role="assistant", blocks=(call,)),
            Message(role="user", blocks=(ToolResult(call_id=call.id, tool="bash", text=output),)),
        ]
        turn = [last] if writer.step == len(usages) else turn
        bill = Bill(usage=usage, cost_usd=price(model, usage, ttl), cache_ttl=ttl)
        request = Request(tools=specs, messages=tuple(messages))
        writer.call(writer.role, model, request, Reply(message=turn[0], bill=bill))
        messages += turn
        for message in turn:
            writer.turn(message)
    return writer


def charged(run, usd):
    return Run(run.path, run.manifest, [line.model_copy(update={"cost_usd": usd}) for line in run.lines])


def one(arm, words):
    return next((each for each in arm.cleanups if words in each.action), None)


def test_a_call_that_caches_only_its_start_pays_the_write_rate_only_on_that():
    usages = [Usage(cache_write=100, input=900), Usage(cache_read=100, cache_write=100, input=3800)]
    main = TrialAudit(converse(TraceWriter(), PRICED, usages).so_far()).main
    paid = (100 * 2 + 900) + (100 * 0.1 + 100 * 2 + 3800)
    assert sum(main.cost(each).usd for each in main.residencies) == pytest.approx(paid / 1e6)


@pytest.mark.parametrize(
    ("agent", "summariser", "usd", "bash_usd"), [(FREE, PRICED, 0.001, 0), (PRICED, FREE, 0.005, 0.003)]
)
def test_a_free_model_beside_a_paid_one_costs_nothing(tmp_path, agent, summariser, usd, bash_usd):
    writer = converse(TraceWriter(), agent, [Usage(input=1000), Usage(input=4000)])
    bill = Bill(usage=Usage(input=1000), cost_usd=price(summariser, Usage(input=1000)))
    request = Request(messages=(Message.user("Summarise."),))
    writer.call("summariser", summariser, request, Reply(message=DONE, bill=bill))
    (arm,) = audit(charged(stored(tmp_path, writer.so_far()), usd)).arms
    assert arm.cost_usd == pytest.approx(usd)
    assert arm.by_tool[0].cost_usd == pytest.approx(bash_usd, rel=0.01)
    assert bool(arm.cleanups) == bool(bash_usd)
    assert all(each.share == pytest.approx(each.cost_usd / usd) for each in arm.cleanups)


def test_a_free_model_gets_the_compaction_advice_of_one_without_a_price(tmp_path):
    def share(model):
        usages = [Usage(input=100 + 700 * step) for step in range(35)]
        trace = converse(TraceWriter(), model, usages, output_lines=80).so_far()
        (arm,) = audit(stored(tmp_path / model[7:12], trace, scaffold="bash", model=model)).arms
        return one(arm, "Mask").share

    assert share(FREE) == pytest.approx(share("openai/other"))


def test_a_subagents_cache_misses_count(tmp_path):
    writer = converse(TraceWriter(), PRICED, [Usage(input=1000)])
    converse(writer.child(), PRICED, [Usage(input=1000), Usage(input=4000)])
    (arm,) = audit(stored(tmp_path, writer.so_far())).arms
    assert (arm.cache_miss_tokens, arm.cache_miss_usd) == (1000, pytest.approx(1000 * 0.9 / 1e6))


def test_a_longer_cache_lifetime_is_charged_for_the_writes_of_subagents(tmp_path):
    def saving(subagent_writes):
        writer = converse(TraceWriter(), CLAUDE, [Usage(cache_write=n) for n in (9000, 10_000)], ttl="5m")
        converse(writer.child(), CLAUDE, [Usage(cache_write=subagent_writes)], ttl="5m")
        trace = Trace([event.model_copy(update={"at": 600 * event.step}) for event in writer.so_far().events])
        run = stored(tmp_path / str(subagent_writes), trace, scaffold="delegate", model=CLAUDE)
        return one(audit(run).arms[0], "for an hour")

    had = price(CLAUDE, Usage(cache_write=9000 + 10_000 + 1000), "5m")
    would = price(CLAUDE, Usage(cache_read=9000, cache_write=9000 + 1000 + 1000), "1h")
    assert saving(1000).cost_usd == pytest.approx(had - would)
    assert saving(10_000) is None


def test_a_tool_whose_call_ends_the_trial_was_called(tmp_path):
    finish = Message(role="assistant", blocks=(ToolCall(id="last", name="finish", arguments={}),))
    usages, tools = [Usage(input=1000), Usage(input=4000)], ("bash", "finish", "unused")
    trace = converse(TraceWriter(), PRICED, usages, tools=tools, last=finish).so_far()
    (arm,) = audit(stored(tmp_path, trace)).arms
    assert arm.tools_called == ["bash", "finish"]
    assert one(arm, "never called").action.endswith(": `unused`")


def test_output_that_the_scaffold_exempts_is_not_counted_as_cut(tmp_path):
    (tmp_path / "whole.toml").write_text('extends = "bash"\n[output]\nexempt = ["command"]')
    session = Session(exempt=("command",)).steps(4, ran("make", lines(400)))
    (arm,) = audit(stored(tmp_path, session, scaffold=str(tmp_path / "whole.toml"))).arms
    assert one(arm, "Cut command output") is None


def test_a_cap_is_in_bytes_as_the_output_filters_is(tmp_path):
    session = Session().steps(4, ran("make", "编译完成了吗\n" * 500))
    (arm,) = audit(stored(tmp_path, session, scaffold="bash")).arms
    cut = one(arm, "Cut command output at 1,000 tokens")
    assert cut.tokens == pytest.approx(arm.by_tool[0].input_tokens * (1 - 4000 / 9500), rel=0.01)


def repeating(commands, call_id):
    """Each command prints the same, and each call has the same id. A request is 1,000 tokens longer."""
    writer, messages = TraceWriter(), [Message.user("Fix it.")]
    writer.turn(messages[0])
    for writer.step, command in enumerate(commands, 1):
        call = ToolCall(id=call_id, name="bash", arguments={"command": command})
        result = ToolResult(call_id=call_id, tool="bash", text=lines(100), kind="command")
        turn = Message(role="assistant", blocks=(call,)), Message(role="user", blocks=(result,))
        bill = Bill(usage=Usage(input=1000 * writer.step))
        writer.call("agent", "m", Request(messages=tuple(messages)), Reply(message=turn[0], bill=bill))
        messages += turn
        for message in turn:
            writer.turn(message)
    return writer


@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_equal_results_are_each_booked_to_their_own_command(tmp_path, call_id):
    (arm,) = audit(stored(tmp_path, repeating(["make", "ninja", "bazel", "tree"], call_id).so_far())).arms
    booked = {source.name: source.input_tokens for source in arm.by_command}
    assert booked == pytest.approx({"make": 3000, "ninja": 2000, "bazel": 1000, "tree": 0}, rel=0.02)


def test_a_read_that_is_still_in_view_is_no_refetch_though_its_result_has_no_id(tmp_path):
    session = Session("mask:keep=3:batch=1")
    session.steps(5, ran("make", lines(50)))
    session.steps(2, did(lines(60), "read_file", written=True, kind="file", path="a.py"))
    (arm,) = audit(stored(tmp_path, session.steps(1))).arms
    assert arm.compactions.count
    assert arm.compactions.refetches == 0


def test_compaction_is_not_advised_away_if_a_trial_outside_the_sample_needs_it(tmp_path, monkeypatch):
    def run_of(name, steps, output_lines):
        session = Session("mask:keep=1:batch=1")
        session.system += (Text(text=lines(200)),)
        session.trace.write(Start(task_id="t0", arm_id="arm", attempt=0, context_window=8000))
        trace = billed(session.steps(steps, ran("make", lines(output_lines))))
        return stored(tmp_path / name, trace, scaffold="bash", model=CLAUDE, compaction="mask:keep=1")

    short, long = run_of("short", 43, 5), run_of("long", 20, 80)
    assert one(audit(short).arms[0], "Stop compacting")
    (long.path / "t").rename(short.path / "long")
    both = [*short.lines, long.lines[0].model_copy(update={"attempt": 1, "folder": "long"})]
    monkeypatch.setattr("scaffoldbench.analysis.audit.arms._sample", lambda *_: short.trials)
    assert one(audit(Run(short.path, short.manifest, both)).arms[0], "Stop compacting") is None


def test_one_long_call_that_missed_the_cache_does_not_raise_the_least_that_it_holds():
    def mask_usd(last):
        cached = [Usage(cache_read=700 * step, cache_write=700) for step in range(39)]
        trace = converse(TraceWriter(), CLAUDE, [*cached, last], ttl="5m", output_lines=150).so_far()
        return Simulation(trace).under(load_compactor("mask"), 200_000).cost_usd

    assert mask_usd(Usage(input=28_000)) < 1.5 * mask_usd(Usage(cache_read=27_300, cache_write=700))


def test_a_strategy_that_overflows_shows_no_saving(tmp_path):
    trace = converse(TraceWriter(), PRICED, [Usage(input=100 + 700 * step) for step in range(20)]).so_far()
    [*_, row] = whatif_tables(whatif(stored(tmp_path, trace), [load_compactor("none")], 4000))[0].rows
    assert (row[5], row[8]) == ("overflows", "overflows")
