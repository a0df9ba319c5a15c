"""Time `scaffoldbench map` against Aider's repo map, cold and warm, as whole processes taking turns.

    python benchmarks/map_speed.py REPOSITORY ISSUE_FILE --aider-python PYTHON_WITH_AIDER

Both work on a temporary copy of the repository. Aider's map is called directly, with tokens counted as four
characters, which spares it the start-up of its command line and of its model library.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from scaffoldbench.report.table import Table, print_tables

AIDER = r"""
import os, re, subprocess, sys, types
from aider.io import InputOutput
from aider.repomap import RepoMap

names = subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")[:-1]
issue = open(sys.argv[1]).read()
model = types.SimpleNamespace(token_count=lambda text: len(text) / 4)
io = InputOutput(pretty=False, fancy_input=False, yes=True)
repo_map = RepoMap(map_tokens=4096, root=os.getcwd(), main_model=model, io=io)
mentioned = {name for name in names if name in issue}
files = [os.path.abspath(name) for name in names]
print(repo_map.get_ranked_tags_map([], files, 4096, mentioned, set(re.split(r"\W+", issue))))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", type=Path, help="a git checkout")
    parser.add_argument("issue", type=Path)
    parser.add_argument("--aider-python", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    issue = str(arguments.issue.resolve())
    ours = [sys.executable, "-m", "scaffoldbench", "map", ".", "--issue", issue]
    commands = {
        "aider": [str(arguments.aider_python.absolute()), "-c", AIDER, issue],
        "map": ours,
        "map --tests": [*ours, "--tests"],
    }
    times: defaultdict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(arguments.repository, Path(scratch, "repository"), symlinks=True)
        cache = Path(scratch, "cache")
        for _ in range(arguments.repeats):
            for name, command in commands.items():
                for folder in (cache, *copy.glob(".aider.tags.cache.*")):
                    shutil.rmtree(folder, ignore_errors=True)
                for state in ("cold", "warm"):
                    times[state, name].append(timed(command, copy, cache))

    medians = {
        key: [statistics.median(column) for column in zip(*runs, strict=True)] for key, runs in times.items()
    }
    rows = []
    for (state, name), (wall, cpu) in sorted(medians.items()):
        aider_wall, aider_cpu = medians[state, "aider"]
        ratios = [f"{aider_wall / wall:.1f}", f"{aider_cpu / cpu:.1f}"]
        rows.append([state, name, f"{wall:.2f}", f"{cpu:.2f}", *ratios])
    columns = ["cache", "command", "wall s", "CPU s", "times as fast, wall", "times as fast, CPU"]
    notes = [f"Medians of {arguments.repeats}; {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}."]
    print_tables([Table("Time to print a 4,096-token map", columns, rows, notes)])


def timed(command: list[str], folder: Path, cache: Path) -> tuple[float, float]:
    """Wall and CPU seconds."""
    environment = {**os.environ, "SCAFFOLDBENCH_CACHE": str(cache)}
    wall, cpu = time.perf_counter(), children_cpu()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - wall, children_cpu() - cpu
    if done.returncode or len(done.stdout) < 1000:
        sys.exit(f"{command[0]} printed no map:\n{done.stderr}")
    return seconds


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
