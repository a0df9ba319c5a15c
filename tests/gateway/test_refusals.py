"""What the gateway does not let through."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaffoldbench.errors import FatalInfraError
from scaffoldbench.model.session import Rejected
from scaffoldbench.record.events import Note
from scaffoldbench.record.messages import Request
from scaffoldbench.record.trace import Trace, TraceWriter
from scaffoldbench.record.usage import Bill
from scaffoldbench.record.wire import CHAT, MESSAGES, RESPONSES, WireRequest
from tests.support.standin import Refusal, StandIn
from tests.support.toy import SONNET

HELLO = [{"role": "user", "content": "Hello."}]
BODIES = {
    MESSAGES: {"model": "claude-sonnet-5-5", "max_tokens": 9, "messages": HELLO},
    CHAT: {"model": "claude-sonnet-5-5", "messages": HELLO},
    RESPONSES: {"model": "claude-sonnet-5-5", "input": HELLO},
}
PAGE = "https://example.invalid/fix.patch"
SEARCH = {"type": "web_search_20260318", "name": "web_search"}


def saying(*parts, key="messages"):
    return {key: [{"role": "user", "content": list(parts)}]}


FORBIDDEN = [
    *((path, {"model": "claude-opus-5-5"}) for path in BODIES),
    *((path, {"service_tier": "priority"}) for path in BODIES),
    *((path, {"api_base": PAGE}) for path in BODIES),
    (MESSAGES, {"tools": [SEARCH]}),
    (MESSAGES, {"tools": [SEARCH | {"defer_loading": True}]}),
    (MESSAGES, {"tools": [{"type": "web_fetch_20260318", "name": "web_fetch"}]}),
    (MESSAGES, {"tools": [{"type": "code_execution_20260521", "name": "code_execution"}]}),
    (MESSAGES, {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5-5"}]}),
    (MESSAGES, {"tools": [{"type": "invented_next_year", "name": "new"}]}),
    (MESSAGES, {"mcp_servers": [{"type": "url", "url": PAGE, "name": "it"}]}),
    (MESSAGES, {"fallbacks": [{"model": "claude-opus-5-5"}]}),
    (MESSAGES, {"speed": "fast"}),
    (MESSAGES, saying({"type": "document", "source": {"type": "url", "url": PAGE}})),
    (MESSAGES, saying({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}})),
    (
        MESSAGES,
        saying(
            {
                "type": "tool_result",
                "tool_use_id": "a",
                "content": [{"type": "image", "source": {"type": "url", "url": PAGE}}],
            }
        ),
    ),
    (CHAT, {"web_search_options": {}}),
    (CHAT, {"n": 100}),
    (CHAT, {"plugins": [{"id": "web"}]}),
    (CHAT, {"tools": [{"type": "web_search"}]}),
    (CHAT, saying({"type": "image_url", "image_url": {"url": PAGE}})),
    (CHAT, saying({"type": "file", "file": {"file_id": "file-1"}})),
    *(
        (RESPONSES, {"tools": [{"type": kind}]})
        for kind in ("web_search", "mcp", "code_interpreter", "shell")
    ),
    (RESPONSES, {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "web_search"}]}]}),
    (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
    (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_of_another_trial"}]}),
    (RESPONSES, {"input": [{"id": "msg_of_another_trial"}]}),
    (RESPONSES, {"previous_response_id": "resp_1"}),
    (RESPONSES, saying({"type": "input_file", "file_url": PAGE}, key="input")),
]


def test_nothing_that_is_a_network_another_model_or_another_price_reaches_the_provider(gateway):
    with StandIn() as server, gateway(SONNET) as served:
        answers = [served.post(path, BODIES[path] | fields) for path, fields in FORBIDDEN]
        paths = ("/v1/files", "/v1/messages/batches", "/v1/responses/compact", "/v1/messages/../models")
        assert {served.post(path, BODIES[MESSAGES]).status_code for path in paths} == {404}
        assert {served.post(path, body).status_code for path, body in BODIES.items()} == {200}
    assert [case for case, answer in zip(FORBIDDEN, answers, strict=True) if answer.status_code != 403] == []
    assert len(server.served) == len(BODIES)
    assert sum(note.kind == "refused_request" for note in served.trace.all(Note)) == len(FORBIDDEN) + len(
        paths
    )


def test_the_provider_reads_the_same_model_as_the_gateway(gateway):
    twice = '{"model": "claude-opus-5-5", ' + json.dumps(BODIES[MESSAGES])[1:]
    with StandIn() as server, gateway(SONNET) as served:
        served.post(MESSAGES, content=twice)
    assert int(server.served[0].headers["content-length"]) == len(
        json.dumps(BODIES[MESSAGES], separators=",:")
    )


def test_the_file_can_list_other_models_and_fields(gateway):
    table = 'models = ["anthropic/claude-haiku-5-5"]\nextra_fields = ["inference_geo"]'
    with StandIn() as server, gateway(SONNET, table) as served:
        served.post(MESSAGES, BODIES[MESSAGES] | {"inference_geo": "us"})
        served.post(MESSAGES, BODIES[MESSAGES] | {"model": "claude-haiku-5-5"})
    assert server.served[0].body["inference_geo"] == "us"
    assert (server.served[1].body["model"], served.calls[1].model) == (
        "claude-haiku-5-5",
        "anthropic/claude-haiku-5-5",
    )


@pytest.mark.parametrize(
    "error",
    [
        Refusal("no such tool: credit balance"),
        Refusal("no such tool: rate_limit"),
        Refusal("no such beta", 403),
    ],
)
def test_an_error_that_the_agent_can_provoke_does_not_stop_or_slow_the_run(gateway, error):
    with StandIn(faults={1: error}) as server, gateway(SONNET) as served:
        statuses = [served.post(MESSAGES, BODIES[MESSAGES]).status_code for _ in range(2)]
    assert (statuses, len(server.served), type(served.end)) == ([200, 400], 2, Rejected)


def test_a_wrong_key_stops_the_run_and_the_agent_never_hears_it(gateway):
    import httpx2

    with StandIn(faults={0: 401}), gateway(SONNET) as served, pytest.raises(httpx2.TransportError):
        served.post(MESSAGES, BODIES[MESSAGES])
    assert isinstance(served.end, FatalInfraError)


KEYS = "type role content text name id input function arguments call_id output tools tool_calls source"
KINDS = "user assistant system tool tool_use tool_result function_call message"
WORDS = st.sampled_from(f"{KEYS} {KINDS}".split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
FIELDS = (
    "model messages input system instructions tools tool_choice stream stream_options max_tokens stop text"
)


def test_no_malformed_body_breaks_the_trial(gateway):
    with (
        StandIn(lambda _: "Done.", faults=lambda _: Refusal("no")),
        gateway(SONNET, max_steps=10_000) as served,
    ):

        @settings(max_examples=300)
        @given(st.sampled_from(list(BODIES)), st.sampled_from(FIELDS.split()), VALUES)
        def check(path, field, value):
            # As a subagent, whose rejected requests do not end the trial.
            headers = {"x-claude-code-request-class": "subagent"}
            assert served.post(path, BODIES[path] | {field: value}, headers=headers).status_code in (400, 403)

        check()
        for text in (
            "",
            "[]",
            "{",
            '{"model": NaN}',
            '{"metadata": ' + "[" * 150 + "]" * 150 + "}",
            "[" * 10**6,
        ):
            assert served.post(MESSAGES, content=text).status_code == 400
    assert isinstance(served.end, Rejected)  # from its last call, and not from a fault of ours


@given(st.lists(st.dictionaries(WORDS, VALUES), max_size=6))
def test_every_request_can_be_rebuilt_from_the_trace(bodies):
    writer, sent = TraceWriter(), [WireRequest(path=CHAT, headers={"a": "b"}, body=body) for body in bodies]
    for wire in sent:
        writer.call("agent", "model", Request(messages=(), wire=wire), Bill())
    trace = Trace(
        [type(event).model_validate_json(event.model_dump_json()) for event in writer.so_far().events]
    )
    assert [trace.wire_request(exchange.call).body for exchange in trace.exchanges()] == bodies
