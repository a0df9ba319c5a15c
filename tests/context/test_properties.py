import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from scaffoldbench.context.text import fair_share, head_and_tail
from scaffoldbench.record.tokens import text_tokens
from tests.support.windows import TASK, Session, did, size

STRATEGIES = [
    *("fifo", "fifo:keep_task=false:to=0", "fifo:at=1:to=0.9", "mask", "mask:keep=1:batch=1", "selective"),
    *("summary", "summary:on=tests:model=extractive", "hybrid:keep=2:batch=2", "state"),
]

# Prose, code, hashes, the densest ASCII, wide characters, blanks, and one line with no end.
UNITS = ["the total is wrong\n", "    x[i] = f(y)\n", "9f86d081 ", "a1", "合計🙂", " \n", "x"]
texts = st.builds(
    lambda unit, n: unit * n, st.sampled_from(UNITS), st.sampled_from([0, 1, 20, 200, 900, 6000])
)
actions = st.builds(
    did,
    texts,
    arguments=st.builds(lambda text: {"command": text[:30_000]}, texts) | st.none(),
    written=st.booleans(),
    kind=st.sampled_from(["command", "file", "test", "edit", "skill"]),
    path=st.sampled_from([None, "a.py", "b.py"]),
    is_error=st.booleans(),
)
turns = st.tuples(st.lists(actions, max_size=3), st.sampled_from([None, "Hm.", "Let me see. " * 150]))


@pytest.mark.parametrize("compaction", STRATEGIES)
@settings(max_examples=12, phases=[Phase.generate])  # shrinking a failure takes minutes
@given(history=st.lists(turns, min_size=3, max_size=16), window=st.sampled_from([4000, 16_000]))
def test_requests_stay_valid_and_fit(compaction, history, window):
    session = Session(compaction, window, mode="off")
    for deeds, thinking in history:
        session.step(*deeds, thinking=thinking)
    session.step(did("9f86d081 " * 8000), thinking="One more.")
    session.view()
    session.assert_valid()
    assert max(map(size, session.views + session.summary_requests)) <= window
    assert "9f86d081" in str(session.views[-1].messages[-1])
    if "keep_task=false" not in compaction:
        assert all(view.messages[0].text.startswith(TASK) for view in session.views)


@given(st.text(max_size=300), st.integers(20, 300))
def test_a_cut_text_is_within_its_budget_and_keeps_both_ends(text, tokens):
    text = f"start{text * 20}end"
    cut = head_and_tail(text, tokens)
    assert text_tokens(cut) <= tokens
    assert cut.startswith("start")
    assert cut.endswith("end")
    assert (cut == text) == (text_tokens(text) <= tokens)


@given(st.lists(st.integers(0, 1000), max_size=12), st.integers(0, 5000))
def test_the_fair_share_is_the_largest_cap_that_fits(sizes, room):
    cap = fair_share(sizes, room)
    assert sum(min(size, cap) for size in sizes) <= room
    assert sum(sizes) <= room or sum(min(size, cap + 1) for size in sizes) > room
