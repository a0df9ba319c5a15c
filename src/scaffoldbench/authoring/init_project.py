"""Creates a project folder for `init`: evals, scaffolds, tasks, runners and results."""

from pathlib import Path

from scaffoldbench.errors import InputError
from scaffoldbench.files import write_atomically

_EXPERIMENT = """\
description = "Every night: does our scaffold still solve what it did, for what it cost?"

# The suite in tasks/nightly. Until that folder exists, the six starter tasks are used instead.
tasks = "nightly"
scaffolds = ["ours"]
runner = "ours"

# With no model named: the default one if there is a key, else `reference`, which checks only the harness.
# models = ["anthropic/claude-sonnet-5-5"]
k = 3
max_cost_usd = 25

[gate]
tolerance = 0        # points of solve rate
cost_tolerance = 10  # percent
"""
_SCAFFOLD = """\
description = "The scaffold that we work on."

# Whatever is set here replaces the built-in's: `system`, `task`, [tools.NAME] and so on.
extends = "str_replace"
"""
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
