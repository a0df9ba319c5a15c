"""Harbor's jobs, SWE-agent's trajectories and Inspect's logs."""

import json
import struct
import zlib

import pyarrow
import pytest

from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.errors import InputError
from scaffoldbench.record.events import ToolRun
from scaffoldbench.record.folder import PATCH, TEST_OUTPUT
from scaffoldbench.record.usage import Usage
from tests.support.imports import atif, imported, labels, verdicts, warnings

DIFF = "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-1\n+2\n"


def harbor(task, rewards=None, error=None, valid=None, **others):
    policy = {} if valid is None else {"policy": {"has_valid_reward": valid}}
    return {
        "task_name": task,
        "trial_name": f"{task}__x",
        "agent_info": {"name": "terminus-2", "model_info": {"name": "m", "provider": "acme"}},
        "verifier_result": rewards and {"rewards": rewards},
        "exception_info": error and {"exception_type": error, "exception_message": "Oh.", **policy},
        **others,
    }


def test_a_harbor_job_has_a_trial_for_each_result(tmp_path):
    totals = {"n_input_tokens": 900, "n_cache_tokens": 600, "n_output_tokens": 30, "cost_usd": 0.5}
    run = imported(
        tmp_path,
        {
            "result.json": {"n_total_trials": 4, "stats": {}},
            "a__x/result.json": harbor("a", {"reward": 1, "style": 0}),
            "a__x/agent/trajectory.json": atif(),
            "a__x/verifier/report.json": {"inner": {"resolved": False}},
            "b__x/result.json": harbor("b", {"tests": 1, "lint": 0.5}),
            "b__x/agent/trajectory.json": atif(),
            "b__x/verifier/test-stdout.txt": "1 failed",
            "c__x/result.json": harbor("c", None, "AgentTimeoutError", agent_result=totals),
            "d__x/result.json": harbor("d", None, "EnvironmentStartTimeoutError"),
        },
    )
    assert verdicts(run) == {"a": True, "b": False, "c": False, "d": "infra_error"}
    assert (labels(run), warnings(run)) == (["terminus-2 acme/m"], "")
    a, b, c, d = run.trials
    assert (a.usage.total, b.reason, b.file(run.path, TEST_OUTPUT).read_text()) == (
        110,
        "lint is 0.5",
        "1 failed",
    )
    assert (c.stop, c.usage, c.cost_usd) == ("max_time", Usage(input=300, cache_read=600, output=30), 0.5)
    assert d.error == "EnvironmentStartTimeoutError: Oh."


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (harbor("a", {"tests": 1, "lint": 1}), True),
        (harbor("a", {"reward": 1}, "AgentTimeoutError"), True),
        (harbor("a", {"reward": 0}, "SomethingNew"), False),
        (harbor("a", None, "VerifierTimeoutError", valid=False), False),
        (harbor("a", {"reward": 0}, "SomethingNew", valid=False), "infra_error"),
        (harbor("a", {"reward": 0}, "ApiRateLimitError"), "infra_error"),
        (harbor("a", step_results=[harbor("a", None, "HealthcheckError")]), "infra_error"),
        (harbor("a", None, "CancelledError"), "ungraded"),
        (harbor("a"), "ungraded"),
    ],
)
def test_a_harbor_exception_counts_if_the_agent_could_have_caused_it(tmp_path, result, verdict):
    assert verdicts(imported(tmp_path, {"result.json": result}, "result.json")) == {"a": verdict}


def test_what_a_harbor_job_lacks_is_said(tmp_path):
    stats = {"evals": {"e": {"reward_stats": {"reward": {"0.0": ["gone__x"]}}}}}
    run = imported(
        tmp_path,
        {
            "result.json": {
                "n_total_trials": 4,
                "stats": stats,
                "trial_results": [harbor("c", {"reward": 0})],
            },
            "a__x/result.json": harbor("a", {"reward": 1}),
            "a__x/agent/trajectory.json": '{"steps": [',
            "b__x/config.json": {"task": {"path": "tasks/b"}, "trial_name": "b__x"},
        },
    )
    assert (verdicts(run), len(labels(run))) == ({"a": True, "b": "ungraded", "c": False}, 1)
    assert "has no result for 1 of its 4 trials: gone__x." in warnings(run)
    assert "Imported without its trace" in warnings(run)


def swe_agent(actions, status="submitted", **others):
    history = [
        {"role": "system", "content": "Take care.", "agent": "main"},
        {"role": "assistant", "content": "An example.", "action": "ls", "is_demo": True},
        {"role": "user", "content": [{"type": "text", "text": "Fix it."}]},
    ]
    for action in actions:
        reply = {"role": "assistant", "content": "Next.", "thought": "Next.", "action": action}
        if others:
            function = {"name": "bash", "arguments": json.dumps({"command": action})}
            reply["tool_calls"] = [{"id": "call", "function": function}]
        history += [reply, {"role": "tool" if others else "user", "content": "x = 1\n" * 50}]
    stats = {"instance_cost": 0.75, "total_cost": 99, "tokens_sent": 5003, "tokens_received": 71}
    info = {
        "exit_status": status,
        "submission": DIFF if "submitted" in status else None,
        "model_stats": stats,
    }
    return {"trajectory": [], "history": history, "info": info, **others}


VERSION_1 = {"replay_config": json.dumps({"agent": {"model": {"name": "acme/m"}}})}
EDITOR = ["str_replace_editor view x.py", "str_replace_editor str_replace x.py --old_str 1", "pytest"]


@pytest.mark.parametrize(
    ("data", "label"),
    [
        (swe_agent(['open "x.py" 10', "edit 1:1\n2\nend_of_edit", "pytest"]), "SWE-agent theirs"),
        (swe_agent(EDITOR, **VERSION_1), "SWE-agent acme/m"),
        ({"attempts": [swe_agent(EDITOR, **VERSION_1)]}, "SWE-agent acme/m"),
    ],
)
def test_a_swe_agent_trajectory_keeps_its_totals_patch_and_actions(tmp_path, data, label):
    run = imported(tmp_path, {"a/a.traj": data})
    (trial,) = run.trials
    assert (trial.task_id, trial.arm, trial.stop, trial.steps) == ("a", label, "done", 3)
    assert (trial.usage, trial.cost_usd) == (Usage(input=5003, output=71), 0.75)
    assert trial.file(run.path, PATCH).read_text() == DIFF
    tools = [(tool.kind, tool.path) for tool in run.trace(trial).all(ToolRun)]
    assert tools == [("file", "x.py"), ("edit", "x.py"), ("test", None)]
    assert audit(run).arms[0].input_tokens == 5003


def test_a_swe_agent_batch_is_one_arm_with_every_instance(tmp_path):
    patches = {"a": DIFF, "b": None}
    run = imported(
        tmp_path,
        {
            "a/a.traj": swe_agent(["ls"], "submitted (exit_cost)", **VERSION_1),
            "b/b.traj": swe_agent(["ls"], "exit_context", **VERSION_1),
            "preds.json": {t: {"model_name_or_path": "theirs", "model_patch": p} for t, p in patches.items()},
            "run_batch_exit_statuses.yaml": "instances_by_exit_status:\n  Uncaught DockerPullError: [c]\n",
            "results.json": {"resolved_ids": ["a"], "unresolved_ids": []},
        },
    )
    assert (verdicts(run), labels(run)) == ({"a": True, "b": False, "c": "infra_error"}, ["SWE-agent acme/m"])
    assert [trial.stop for trial in run.trials] == ["max_cost", "context_overflow", "infra_error"]


CALL = {
    "input_tokens": 10,
    "output_tokens": 5,
    "input_tokens_cache_read": 100,
    "input_tokens_cache_write": 2000,
}


def sample(task, value, epoch=1, usage=CALL, **others):
    call = {"id": "c", "function": "bash", "arguments": {"cmd": "pytest"}}
    reply = {
        "id": "m1",
        "role": "assistant",
        "content": [{"type": "text", "text": "Go."}],
        "tool_calls": [call],
    }

    def model_event(message):
        return {
            "event": "model",
            "model": "acme/m",
            "output": {"choices": [{"message": message}], "usage": usage},
        }

    return {
        "id": task,
        "epoch": epoch,
        "messages": [
            {"role": "user", "content": "Fix it."},
            reply,
            {"role": "tool", "content": "attachment://k", "tool_call_id": "c"},
        ],
        "attachments": {"k": "1 passed"},
        "events": [
            model_event(reply),
            {"event": "span_begin", "id": "s", "type": "scorer"},
            model_event({"id": "judge", "role": "assistant"}),
            {"event": "span_end", "id": "s"},
            model_event({"id": "subagent", "role": "assistant"}),
        ],
        "scores": None if value is None else {"tests": {"value": value, "metadata": {"model_patch": DIFF}}},
        **others,
    }


def header(ids, epochs=1, **others):
    spec = {"task": "bugs", "model": "acme/m", "dataset": {"sample_ids": ids}, "config": {"epochs": epochs}}
    return {"version": 2, "eval": spec | others}


def zipped(members, method):
    """`zipfile` cannot write zstd before Python 3.14. Each member is in two frames, as a large one is."""
    body = directory = b""
    for name, value in members.items():
        data = packed = json.dumps(value).encode()
        if method == 93:
            packed = b"".join(pyarrow.compress(part, "zstd", asbytes=True) for part in (data[:9], data[9:]))
        fields = struct.pack(
            "<5H3L2H", 20, 0, method, 0, 33, zlib.crc32(data), len(packed), len(data), len(name), 0
        )
        directory += b"PK\1\2\24\0" + fields + struct.pack("<3H2L", 0, 0, 0, 0, len(body)) + name.encode()
        body += b"PK\3\4" + fields + name.encode() + packed
    sizes = len(members), len(members), len(directory), len(body)
    return body + directory + b"PK\5\6" + struct.pack("<4H2LH", 0, 0, *sizes, 0)


def as_eval(head, samples, method=93, name="header.json"):
    return zipped({name: head} | {f"samples/{s['id']}_epoch_{s['epoch']}.json": s for s in samples}, method)


SAVED = {
    "log.json": lambda head, samples: head | {"samples": samples},
    "log.eval": as_eval,
    "stored.zip": lambda head, samples: as_eval(head, samples, 0),
    "unfinished.eval": lambda head, samples: as_eval(head, samples, name="_journal/start.json"),
}


@pytest.mark.parametrize("name", SAVED)
def test_an_inspect_log_has_a_trial_for_each_sample_and_epoch(tmp_path, name):
    samples = [
        sample(1, "I", 2, limit={"type": "token"}),
        sample(1, "C"),
        sample("b", 0.5),
        sample("b", None, 2, error={"message": "RuntimeError('no sandbox')"}),
        sample("c", {"unit": True, "lint": 1}),
    ]
    run = imported(tmp_path, {name: SAVED[name](header([1, "b", "c"], 2), samples)}, name)
    assert verdicts(run) == {
        "1": True,
        "1#1": False,
        "b": False,
        "b#1": "infra_error",
        "c": True,
        "c#1": "ungraded",
    }
    assert (labels(run), warnings(run)) == (["bugs acme/m"], f"{name} has no result for 1 planned trial: c.")
    first, second = run.trials[:2]
    assert first.usage == Usage(input=20, cache_read=200, cache_write=4000, output=10)
    assert (first.steps, second.stop, first.file(run.path, PATCH).read_text()) == (1, "max_tokens", DIFF)
    assert run.trace(first).history()[-1].results[0].text == "1 passed"


def test_an_older_inspect_log_has_cache_reads_within_its_input(tmp_path):
    usage = {"input_tokens": 500, "input_tokens_cache_read": 400, "output_tokens": 5, "total_tokens": 505}
    only_totals = sample("a", "C", events=[], model_usage={"acme/m": usage})
    (trial,) = imported(tmp_path, {"log.json": header(["a"]) | {"samples": [only_totals]}}).trials
    assert trial.usage == Usage(input=100, cache_read=400, output=5)


def test_a_retried_inspect_evaluation_counts_once(tmp_path):
    failed = [sample("a", "C"), sample("b", None, error={"message": "Oh."})]
    files = {
        "x.eval": as_eval(header(["a", "b"], task_id="t", created="2026-02"), [failed[0], sample("b", "I")]),
        "y.eval": as_eval(header(["a", "b"], task_id="t", created="2026-01"), failed),
    }
    assert verdicts(imported(tmp_path, files)) == {"a": True, "b": False}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_eval(header(["a"]), [sample("a", "maybe")]), "sample `a`: the score `tests` is 'maybe'"),
        (as_eval(header(["a"]), [sample("a", "C")]).replace(b"\x28\xb5\x2f", b"???"), "cannot be unpacked"),
        (as_eval(header(["a"], 10**9), []), "plans over 1,000,000 trials"),
    ],
    ids=["score", "damage", "size"],
)
def test_an_inspect_log_that_cannot_be_used_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"log\.eval.*{message}"):
        imported(tmp_path, {"log.eval": content})
