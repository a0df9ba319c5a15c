"""What running an outside agent adds: to each model call, and to the start of a trial.

    make bench          or          python -m benchmarks.gateway

docs/measurements.md has the method.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

from benchmarks.instant_model import MODEL, serving
from benchmarks.process import SCAFFOLDBENCH, measure
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.outside.program_agent import ProgramAgent
from scaffoldbench.record.events import Note
from scaffoldbench.record.folder import Run
from scaffoldbench.reference.models import Nothing
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.select import Selection
from tests.support.sessions import session_with

TASK = "semver-bump-unnumbered"
CALLS = 300
STARTS = 20

# Each call has 12 tools, a system prompt and 10 steps, of which the last is new: 50 kB in all.
CLIENT = f"""
import http.client, json, os, time
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
properties = {{name: {{"type": "string", "description": "word " * 20}} for name in "abcd"}}
schema = {{"type": "object", "properties": properties}}
tools = [{{"name": f"tool{{n}}", "description": "word " * 300, "input_schema": schema}} for n in range(12)]
body = {{"model": "{MODEL.partition("/")[2]}", "max_tokens": 900, "stream": True, "system": "word " * 1500}}

def step(number):
    use = {{"type": "tool_use", "id": f"id{{number}}", "name": "tool0", "input": {{"a": "ls"}}}}
    result = {{"type": "tool_result", "tool_use_id": f"id{{number}}", "content": f"{{number:4}} " * 300}}
    return [{{"role": "assistant", "content": [use]}}, {{"role": "user", "content": [result]}}]

seconds = []
for number in range({CALLS}):
    steps = [message for n in (*range(9), 9 + number) for message in step(n)]
    messages = [{{"role": "user", "content": "Go."}}, *steps]
    data = json.dumps(body | {{"tools": tools, "messages": messages}}).encode()
    started = time.perf_counter()
    connection.request("POST", "/v1/messages", data)
    assert b"message_stop" in connection.getresponse().read() and len(data) >= 50_000, len(data)
    seconds.append(round(time.perf_counter() - started, 5))
print(json.dumps(seconds[1:]))
"""


def calls(folder: Path) -> list[list[str]]:
    (folder / "client.py").write_text(CLIENT)
    agent = """[agent]\nfiles = ["client.py"]\ncommand = '"$AGENT_PYTHON" "$AGENT_DIR/client.py"'"""
    (folder / "client.toml").write_text(agent)
    (folder / "eval.toml").write_text(f"[limits]\nmax_steps = {CALLS}\nmax_cost_usd = 99")
    with serving(lambda _: None) as env:
        direct = subprocess.run(
            [sys.executable, folder / "client.py"], env=env, capture_output=True, check=True
        )
        options = (
            "--scaffold",
            folder / "client.toml",
            "--ids",
            TASK,
            "--model",
            MODEL,
            "--runner",
            "docker",
        )
        measure(SCAFFOLDBENCH, "run", folder / "eval.toml", *options, "--out", folder / "run", env=env)
    run = Run.load(folder / "run")
    [output] = [
        note.details["output"] for note in run.trace(run.trials[0]).all(Note) if note.kind == "agent_exit"
    ]
    without, through = json.loads(direct.stdout), json.loads(output)
    return [
        _row("a 50 kB call, median", median(without), median(through)),
        _row("a 50 kB call, 90th percentile", *(quantiles(times, n=10)[-1] for times in (without, through))),
    ]


def starts() -> list[str]:
    """From asking for a sandbox until an agent that does nothing has run in it."""
    [task], scaffold = (
        load_tasks("starter", Selection(ids=(TASK,))),
        Scaffold.load("claude_code:agent.command=true"),
    )
    without, through = [], []
    with Environments.open(SandboxSettings(kind="docker")) as environments:
        plain = environments.prepare(task.recipe)
        with_agent = environments.with_agent(plain, scaffold.outside.recipe)
        for _ in range(STARTS):
            for environment, times in ((plain, without), (with_agent, through)):
                time.sleep(1)  # while the last sandbox is removed
                started = time.perf_counter()
                with closing(environment.start()) as sandbox:
                    if environment is with_agent:
                        ProgramAgent(scaffold, None, ()).run(task.statement, sandbox, session_with(Nothing()))
                    times.append(time.perf_counter() - started)
    return _row("a trial's start, median", median(without), median(through))


def _row(name: str, without: float, through: float) -> list[str]:
    return [name, *(f"{seconds * 1000:.1f} ms" for seconds in (without, through, through - without))]


def main() -> None:
    with tempfile.TemporaryDirectory(dir=os.curdir) as folder:  # on the disk that runs are synced to
        rows = [*calls(Path(folder).resolve()), starts()]
    print_tables([Table("Outside agents, in Docker", ["", "without", "with", "added"], rows)])


if __name__ == "__main__":
    main()
