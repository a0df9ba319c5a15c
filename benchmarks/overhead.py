"""What the harness adds to the time of the commands and the tests, beside its peers and the floor.

    make bench          or          python -m benchmarks.overhead [--repeats N] [--no-peers]

docs/measurements.md has the method.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

import docker

from benchmarks.instant_model import MODEL, serving
from benchmarks.peers import SUBMIT, SUBMIT_WORD, Peers
from benchmarks.process import SCAFFOLDBENCH, measure
from scaffoldbench.experiment.runner import usable_cores
from scaffoldbench.record.folder import Run
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.select import Selection
from scaffoldbench.task.task import Task

TASKS = (
    "cachetools-stale-overwrite",
    "semver-bump-unnumbered",
    "sqlparse-qualified-name",
    "tabulate-wrap-missing",
)
STEPS = 40
BATCH_ATTEMPTS = 8
WORKERS = 2 * usable_cores()
COMMAND_REPEATS = 400
COMMAND_ROUNDS = 10

Commands = Callable[[Task], list[str]]


def light(task: Task) -> list[str]:
    """Reading and the fix, nothing else: the harness has little to hide behind."""
    path = changed_paths(task.gold_patch)[0]
    looks = [
        look
        for line in range(1, 300, 30)
        for look in (
            f"sed -n {line},{line + 30}p {path}",
            f"grep -n 'def ' {path} | tail -n +{line // 30} | head",
            f"git grep -n return | tail -n +{line} | head",
            "ls",
        )
    ]
    return [*looks[: STEPS - 2], _applying(task.gold_patch)]


def typical(task: Task) -> list[str]:
    """As in recorded runs, where 18% of commands start Python and 8% run tests."""
    *looks, fix = light(task)
    start_python = f"python -c 'import {task.repo}'"
    hidden = changed_paths(task.test_patch)
    visible_tests = " ".join(word for word in _test_command(task).split() if word not in hidden)
    return [*looks[:-10], *[start_python] * 7, fix, *[visible_tests] * 3]


def _applying(patch: bytes) -> str:
    return f"git apply <<'END_OF_PATCH'\n{patch.decode()}END_OF_PATCH"


def _test_command(task: Task) -> str:
    return task.tests.command.replace("{report}", "/tmp/report.xml")


class Bench:
    def __init__(self, folder: Path, peers: Peers | None) -> None:
        self.folder = folder
        self.peers = peers
        self.tasks = load_tasks("starter", Selection(ids=TASKS))
        self.engine = docker.from_env()
        measure(
            SCAFFOLDBENCH,
            "tasks",
            "export",
            "starter",
            "--ids",
            ",".join(TASKS),
            "--out",
            folder / "rows.jsonl",
        )
        rows = map(json.loads, (folder / "rows.jsonl").read_text().splitlines())
        self.rows = {row["instance_id"]: row for row in rows}
        runner = f'workers = {WORKERS}\nreuse_verdicts = false\n[sandbox]\nkind = "docker"\n'
        (folder / "runner.toml").write_text(runner)

    def command(self) -> list[str]:
        """In rounds, since the time that it takes to start a process drifts."""
        task, times, floors = self.tasks[0], [], []
        each = COMMAND_REPEATS // COMMAND_ROUNDS
        with (
            Environments.open(SandboxSettings(kind="docker")) as environments,
            closing(environments.prepare(task.recipe).start()) as sandbox,
        ):
            for _ in range(COMMAND_ROUNDS):
                started = time.perf_counter()
                for _ in range(each):
                    sandbox.run("true", timeout=60)
                times.append((time.perf_counter() - started) / each)
                loop = f"TIMEFORMAT=%R; time for _ in {{1..{each}}}; do bash -c true; done"
                floors.append(float(sandbox.run(loop, timeout=60).text) / each)
        theirs = self.peers and self.peers.command_seconds(self.rows[task.id]["image"], COMMAND_REPEATS)
        return _row("one command", median(floors), median(times), theirs)

    def trials(
        self, commands: Commands, tasks: Sequence[Task], attempts: int, repeats: int
    ) -> list[list[str]]:
        """The contenders take turns, so that a change in the machine's load falls on all of them."""
        scripts = {task.id: commands(task) for task in tasks}

        def script(body: bytes) -> str | None:
            task = next(task for task in tasks if _opening(task) in body)
            step = body.count(b'"tool_result"')
            last = SUBMIT if SUBMIT_WORD.encode() in body else None
            return scripts[task.id][step] if step < STEPS - 1 else last

        floor, ours, theirs = [], [], []
        with serving(script) as env:
            for _ in range(repeats):
                floor.append(self._floor(scripts, list(tasks) * attempts))
                ours.append(self._ours(tasks, attempts, env))
                if self.peers:
                    theirs.append(self._theirs(self.peers, tasks, attempts, env))
        count = len(tasks) * attempts
        name = f"{count} trial{'s' * (count > 1)}, {commands.__name__}"
        usual, quick = map(median, zip(*theirs, strict=True)) if theirs else (None, None)
        rows = [_row(name, median(floor), median(ours), usual)]
        return rows + ([_row(f"{name}, quick stop", median(floor), median(ours), quick)] if quick else [])

    def _floor(self, scripts: dict[str, list[str]], trials: Sequence[Task]) -> float:
        """Two containers a trial: one runs all the commands in one go, and the other the tests."""

        def trial(task: Task) -> None:
            grading = [_applying(task.gold_patch), _applying(task.test_patch), _test_command(task)]
            for commands in (scripts[task.id], grading):
                container = self.engine.containers.run(
                    self.rows[task.id]["image"],
                    ["bash", "-c", "\n".join(commands)],
                    detach=True,
                    network_mode="none",
                )
                status = container.wait()["StatusCode"]
                container.remove()
            if status:
                sys.exit(f"The floor's tests failed on {task.id}.")

        started = time.perf_counter()
        with ThreadPoolExecutor(WORKERS) as threads:
            list(threads.map(trial, trials))
        return time.perf_counter() - started

    def _ours(self, tasks: Sequence[Task], attempts: int, env: dict[str, str]) -> float:
        out = Path(tempfile.mkdtemp(dir=self.folder))
        timing = measure(
            *(
                SCAFFOLDBENCH,
                "run",
                "--scaffold",
                "bash",
                "--model",
                MODEL,
                "--runner",
                self.folder / "runner.toml",
            ),
            *(
                "--tasks",
                "starter",
                "--ids",
                ",".join(task.id for task in tasks),
                "-k",
                attempts,
                "--out",
                out,
            ),
            env=env,
        )
        if [(t.resolved, t.steps) for t in Run.load(out).trials] != [(True, STEPS)] * len(tasks) * attempts:
            sys.exit(f"Not every trial was resolved in {STEPS} steps:\n{timing.output}")
        return timing.seconds

    def _theirs(
        self, peers: Peers, tasks: Sequence[Task], attempts: int, env: dict[str, str]
    ) -> tuple[float, float]:
        """With images that make `docker stop` wait, as SWE-bench's do, and with ones that do not."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        rows = [{**self.rows[t.id], "instance_id": f"{t.id}-{n}"} for t in tasks for n in range(attempts)]
        usual = [{**row, "image": self._with_usual_stop(row)} for row in rows]
        solving = peers.solve(rows, folder, env, WORKERS)
        return solving + peers.grade(usual, folder, WORKERS), solving + peers.grade(rows, folder, WORKERS)

    def _with_usual_stop(self, row: dict[str, Any]) -> str:
        name = f"{row['image']}-sigterm"
        if not self.engine.images.list(name):
            dockerfile = io.BytesIO(f"FROM {row['image']}\nSTOPSIGNAL SIGTERM".encode())
            self.engine.images.build(fileobj=dockerfile, tag=name, forcerm=True)
        return name


def _opening(task: Task) -> bytes:
    return json.dumps(task.statement.strip()[:30])[1:-1].encode()


def _row(name: str, floor: float, ours: float, theirs: float | None) -> list[str]:
    def seconds(value: float) -> str:
        return f"{value * 1000:.1f} ms" if value < 0.5 else f"{value:.1f} s"

    peers = [seconds(theirs), f"1/{theirs / ours:.1f}"] if theirs else ["-", "-"]
    row = [name, seconds(floor), seconds(ours), peers[0], f"{ours / floor:.2f}x", peers[1]]
    print(*row, sep="\t", file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="of each single trial; a batch runs once")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    measure(sys.executable, "-m", "compileall", "-q", Path(__file__).parents[1] / "src")
    with tempfile.TemporaryDirectory() as folder:
        peers = None if arguments.no_peers else Peers()
        bench = Bench(Path(folder), peers)
        print("Warming up", file=sys.stderr)
        bench.trials(light, bench.tasks[:1], 1, 1)
        rows = [bench.command()]
        for commands in (light, typical):
            rows += bench.trials(commands, bench.tasks[:1], 1, arguments.repeats)
        rows += bench.trials(light, bench.tasks, BATCH_ATTEMPTS, 1)
        bench.peers = None  # their batch takes minutes, and once is enough to place them
        rows += bench.trials(typical, bench.tasks, BATCH_ATTEMPTS, 1)
    help_seconds = median(measure(SCAFFOLDBENCH, "--help").seconds for _ in range(9))
    columns = ["", "floor", "scaffoldbench", "peers", "of the floor", "of the peers"]
    title = f"{STEPS} steps a trial, grading included; {WORKERS} workers on {usable_cores()} cores"
    print_tables([Table(title, columns, rows, [f"--help: {help_seconds:.2f} s"])])


if __name__ == "__main__":
    main()
