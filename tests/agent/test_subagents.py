from scaffoldbench.record.events import Call
from tests.support.agents import TOKENS_PER_CALL, bash, call, play


def task(prompt="Find the total."):
    return call("task", prompt=prompt)


def look():
    return call("grep", pattern="total")


def spans(outcome):
    return [made.span for made in outcome.trace.all(Call)]


def test_a_subagent_starts_afresh_with_fewer_tools_and_returns_only_its_answer(sandbox):
    script = [task(), bash("touch made"), task(), look(), "It is in shop/cart.py."]
    outcome = play(sandbox, "str_replace:subagent=true", *script)
    assert spans(outcome) == ["main", *["main/1"] * 4, "main"]
    assert [message.text for message in outcome.requests[1].messages] == ["Find the total."]
    assert outcome.tools_at(1) == ["read_file", "grep"]
    assert [result.is_error for result in outcome.results_in("main/1")] == [True, True, False]
    assert not sandbox.run("test -e made", timeout=60).ok
    assert [result.text for result in outcome.results] == ["It is in shop/cart.py."]
    assert {made.role for made in outcome.trace.all(Call)[1:-1]} == {"subagent"}
    assert outcome.ledger.usage.total == 6 * TOKENS_PER_CALL


def test_depth_and_number_are_bounded(local):
    scaffold = "str_replace:subagent.max_depth=2:subagent.max_subagents=2"
    outcome = play(local, scaffold, task(), task(), task(), "Deep.", "Shallow.", task())
    assert spans(outcome) == ["main", "main/1", "main/1/1", "main/1/1", "main/1", "main", "main"]
    assert "no tool `task`" in outcome.results_in("main/1/1")[0].text
    assert "All 2 subagents have been used" in outcome.results[1].text
    assert outcome.counts["subagents"] == 2


def test_a_subagent_that_runs_out_is_warned_and_then_only_an_error(local):
    for limit, what in (("max_steps=3", "steps"), (f"max_tokens={2 * TOKENS_PER_CALL}", "tokens")):
        outcome = play(local, f"str_replace:subagent.{limit}", task(), look(), look(), look())
        assert "Answer now" in outcome.requests[3].messages[-1].text
        assert outcome.results[0].text == f"The subagent ran out of {what}, and gave no answer."
        assert outcome.end.stop == "done"


def test_the_trials_limits_stop_both(local):
    outcome = play(local, "str_replace:subagent=true", task(), look(), look(), max_tokens=2 * TOKENS_PER_CALL)
    assert (outcome.end.stop, spans(outcome)) == ("max_tokens", ["main", "main/1"])


def test_a_planner_cannot_write_through_a_subagent(local, scaffold):
    outcome = play(local, scaffold('planning = true\nsubagent.tools = ["bash"]'), task(), "My plan.")
    assert "not available while you plan" in outcome.results[0].text
    assert "task" in outcome.tools_at(2)
