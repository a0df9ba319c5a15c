"""Creates a project folder for `init`: evals, scaffolds, tasks, runners and results."""

from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically

_EXPERIMENT = """\
description = "Every night: does our scaffold still solve what it did, for what it cost?"

# The suite in tasks/nightly, without the tasks that its flagged.txt lists as possibly unfair.
# Until that folder exists, the six starter tasks are used instead.
tasks = "nightly:flagged=false"
scaffolds = ["ours"]
runner = "ours"

# With no model named: the default one if there is a key, else `reference`, which checks only the harness.
# models = ["anthropic/claude-sonnet-5-5"]
k = 3
max_cost_usd = 25

[gate]
tolerance = 0          # points of solve rate
cost_tolerance = 10    # percent
confirm_cost_usd = 75  # for reruns before a night fails, beyond max_cost_usd; 0 turns them off
"""
_SCAFFOLD = """\
description = "The scaffold that we work on."

# Whatever is set here replaces the built-in's: `system`, `task`, [tools.NAME] and so on.
extends = "str_replace"
"""
_AGENT = """\
description = "An agent with a loop of its own. Try it: scaffoldbench run --scaffold our_agent"

[agent]
command = '"$AGENT_PYTHON" "$AGENT_DIR/our_agent.py"'  # run by bash in the repository
files = ["our_agent.py"]                               # read-only under $AGENT_DIR
pip = ["anthropic"]                                    # installed once, for $AGENT_PYTHON
"""
_AGENT_PROGRAM = '''\
"""A small agent. The harness sets ANTHROPIC_BASE_URL, a key, MODEL and TASK_FILE."""

import os
import subprocess
from pathlib import Path

import anthropic

SYSTEM = "Resolve the user's issue in the repository that you are in. Say so when you are done."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"name": "bash", "description": "Run a command.", "input_schema": SCHEMA}]


def run(call):
    command = ["timeout", "120", "bash", "-c", call.input.get("command", "")]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    output = f"{done.stdout}{done.stderr}"[-10_000:] + f"[exit code {done.returncode}]"
    return {"type": "tool_result", "tool_use_id": call.id, "content": output}


client = anthropic.Anthropic()
messages = [{"role": "user", "content": Path(os.environ["TASK_FILE"]).read_text()}]
while True:
    reply = client.messages.create(
        model=os.environ["MODEL"], max_tokens=8000, system=SYSTEM, tools=TOOLS, messages=messages
    )
    results = [run(block) for block in reply.content if block.type == "tool_use"]
    if not results:
        break
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
'''
_RUNNER = """\
description = "Where our trials run."
workers = 4

[sandbox]
kind = "auto"  # Docker if an engine answers, else the local sandbox
memory = "4GiB"
cpus = 2
"""
_IGNORE_RUNS = "results/.gitignore"
_FILES = {
    "evals/nightly.toml": _EXPERIMENT,
    "scaffolds/ours.toml": _SCAFFOLD,
    "scaffolds/our_agent.toml": _AGENT,
    "scaffolds/our_agent.py": _AGENT_PROGRAM,
    "tasks/.gitattributes": "# A checkout must not change the line ends of a patch.\n*.patch -text\n",
    "runners/ours.toml": _RUNNER,
    _IGNORE_RUNS: "# Runs stay out of git. Baselines go in.\n/*\n!/.gitignore\n!/baselines/\n",
    "results/baselines/.gitkeep": "",
}


def create_project(folder: Path) -> list[str]:
    """Write the files that are missing, and return a status line for each. Nothing is overwritten."""
    for name in _FILES:
        for parent in (folder / name).parents:
            if (parent.exists() or parent.is_symlink()) and not parent.is_dir():
                raise InputError(
                    f"{parent} is not a folder. Use another project folder: scaffoldbench init bench"
                )
    lines = []
    for name, content in _FILES.items():
        path = folder / name
        if path.exists() or path.is_symlink():
            lines.append(f"kept     {path}")
        elif name == _IGNORE_RUNS and any(path.parent.glob("*")):
            lines.append(f"skipped  {path}, which would make git ignore the files already in that folder")
        else:
            write_atomically(path, content.encode())
            lines.append(f"made     {path}")
    return lines
