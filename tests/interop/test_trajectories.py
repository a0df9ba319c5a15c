import codecs
import gzip
import json

import pytest

from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.analysis.whatif import whatif
from scaffoldbench.context.load import load_compactor
from scaffoldbench.errors import InputError
from scaffoldbench.interop.imports.import_run import import_run
from scaffoldbench.record.usage import Usage
from tests.support.cli import scaffoldbench


def agent_step(number, tool, arguments, output, prompt, **result):
    return {
        "source": "agent",
        "message": "",
        "reasoning_content": None,
        "tool_calls": [{"tool_call_id": f"c{number}", "function_name": tool, "arguments": arguments}],
        "observation": {"results": [{"source_call_id": f"c{number}", "content": output, **result}]},
        "metrics": {
            "prompt_tokens": prompt,
            "completion_tokens": 10,
            "cached_tokens": 50,
            "extra": {"cache_creation_input_tokens": 20},
        },
    }


def trajectory(*steps, **root):
    agent = {
        "name": "\x1b[31m[bold]agent",
        "version": "1",
        "model_name": "anthropic/claude-sonnet-5-5",
        "tool_definitions": [{"type": "function", "function": {"name": name}} for name in ("Read", "Bash")],
    }
    opening = [{"source": "system", "message": "Take care."}, {"source": "user", "message": "Fix it. \ud83d"}]
    numbered = [{"step_id": number, **step} for number, step in enumerate([*opening, *steps], 1)]
    return {"schema_version": "ATIF-v1.8", "agent": agent, "steps": numbered, **root}


def done(prompt):
    return {
        "source": "agent",
        "message": [{"type": "text", "text": "Done."}],
        "metrics": {"prompt_tokens": prompt},
    }


PLAIN = trajectory(agent_step(1, "Read", {"file_path": "a.py"}, "x = 1\n" * 200, 100), done(700))


def imported(tmp_path, files):
    for name, data in files.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return import_run([tmp_path / "in"], [], tmp_path / "run")


def test_a_harbor_trial_is_read_with_its_subagent_summariser_and_continuation(tmp_path):
    summary = {
        "source": "system",
        "message": "Compacted.",
        "observation": {
            "results": [
                {"content": "So far.", "subagent_trajectory_ref": [{"trajectory_path": "/logs/sum.json"}]}
            ]
        },
        "extra": {"context_management": {"type": "compaction", "boundary": "replace"}},
    }
    main = trajectory(
        agent_step(1, "Read", {"file_path": "/app/a.py"}, "x = 1\n" * 200, 100),
        agent_step(2, "Task", {}, "Found.", 700, subagent_trajectory_ref=[{"trajectory_id": "child"}]),
        summary,
        agent_step(3, "Bash", {"command": "pytest -q"}, "1 passed", 90),
        subagent_trajectories=[trajectory(done(1000), trajectory_id="child")],
        continued_trajectory_ref="trajectory.cont-1.json",
    )
    run = imported(
        tmp_path,
        {
            "job/t/agent/trajectory.json": main,
            "job/t/agent/sum.json": trajectory(done(2000)),
            "job/t/agent/trajectory.cont-1.json": trajectory(
                {**done(9999), "is_copied_context": True}, done(80)
            ),
            "job/t/result.json": {"task_name": "fix-it", "verifier_result": {"rewards": {"reward": 1.0}}},
        },
    )
    (trial,) = run.trials
    assert (trial.task_id, trial.resolved, trial.steps, trial.counts["compactions"]) == ("fix-it", True, 4, 2)
    assert trial.usage == Usage(input=3760, cache_read=150, cache_write=60, output=30)
    (arm,) = audit(run).arms
    assert arm.input_tokens == sum(arm.segments.values()) == 3970
    assert arm.compactions.summariser_usage.input == 2000
    assert arm.segments["retrieved_code"] > 500
    assert [command.name for command in arm.by_command] == ["pytest"]
    assert whatif(run, [load_compactor("state")]).arms[0].strategies[0].compactions == 3


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("t1.json", lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()),
        ("t1.atif.JSON", lambda text: text.encode("utf-16")),
        ("t1.json.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, encode):
    files = {name: encode(json.dumps(PLAIN, indent=1)), "preds.json": {}, "._t1.json": b"\0"}
    (trial,) = imported(tmp_path, files).trials
    assert (trial.task_id, trial.status, trial.usage.prompt) == ("t1", "ungraded", 800)


def test_a_trajectory_without_counts_is_estimated_and_says_so(tmp_path):
    steps = [{"source": "agent", "message": text} for text in ("One.", "Two.", "Three.")]
    run = imported(tmp_path, {"a/t.json": trajectory(*steps), "b/t.json": trajectory(*steps)})
    assert [(t.attempt, t.usage_estimated, t.steps) for t in run.trials] == [(0, True, 3), (1, True, 3)]
    shown = scaffoldbench("audit", run.path).stdout + scaffoldbench("whatif", run.path).stdout
    assert "~ marks an estimate" in shown
    assert "predicts cost and not success" in shown
    assert "\x1b" not in shown
    assert "[bold]agent" in shown


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (json.dumps(PLAIN).encode()[:200], "trajectory.json, line 1"),
        (trajectory({"source": "robot"}), "`steps.2.source`"),
        (trajectory(done(-5)), "`steps.2.metrics.prompt_tokens`"),
        (trajectory(done(5), continued_trajectory_ref="../../absent.json"), "Put that file beside it"),
    ],
)
def test_a_damaged_trajectory_is_named_and_nothing_is_written(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, {"trajectory.json": data})
    assert not (tmp_path / "run").exists()
