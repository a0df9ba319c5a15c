import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.errors import InputError
from scaffoldbench.record.messages import Message, Reply, Request, Text
from scaffoldbench.record.trace import Trace, TraceWriter
from scaffoldbench.record.usage import Bill

messages = st.builds(Message.user, st.sampled_from(["a", "b", "c\n", "\u2028é\x00"]))
requests = st.builds(
    Request,
    system=st.sampled_from([(), (Text(text="Be brief."),)]),
    messages=st.lists(messages, max_size=6).map(tuple),
    options=st.sampled_from([{}, {"max_tokens": 5}]),
)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(["agent", "summariser"]), requests), max_size=8))
def test_every_request_can_be_rebuilt(tmp_path_factory, calls):
    path = tmp_path_factory.mktemp("trace") / "trace.jsonl"
    main = TraceWriter(path)
    child = main.child()
    for by_child, role, request in calls:
        (child if by_child else main).call(role, "model", request, Bill(), error="lost")
    main.close()
    assert [exchange.request for exchange in Trace.load(path).exchanges()] == [call[2] for call in calls]


def write_steps(path, steps):
    trace, history = TraceWriter(path), []
    for step in range(steps):
        history.append(Message.user(f"step {step} " * 20))
        trace.turn(history[-1])
        trace.call("agent", "model", Request(messages=history), Reply(message=Message.user("ok")))
    trace.close()
    return path


def test_a_trace_grows_in_proportion_to_its_steps(tmp_path):
    short, long = (write_steps(tmp_path / str(steps), steps).stat().st_size for steps in (20, 200))
    assert long < 11 * short


def test_a_trace_cut_at_any_byte_reads_up_to_there(tmp_path):
    path = write_steps(tmp_path / "trace.jsonl", 2)
    data, whole = path.read_bytes(), Trace.load(path).events
    for size in range(0, len(data), 7):
        path.write_bytes(data[:size])
        assert Trace.load(path).events == whole[: data[: size + 1].count(b"\n")]


def test_damage_before_the_end_is_named_by_line(tmp_path):
    path = write_steps(tmp_path / "trace.jsonl", 2)
    path.write_bytes(path.read_bytes().replace(b'"turn"', b'"tu', 1))
    with pytest.raises(InputError, match=r"trace\.jsonl, line 2: damaged"):
        Trace.load(path)
