"""How time and memory grow: with trials at once, with a trial's steps, and with stored trials.

python -m benchmarks.scale [--only-audit]
"""

import argparse
import random
import re
import sys
import tempfile
import threading
from pathlib import Path

from benchmarks.instant_model import MODEL, serving
from benchmarks.long_traces import write_run
from benchmarks.process import SCAFFOLDBENCH, Measured, measure
from scaffoldbench.record.folder import TRACE, Run, RunWriter
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.select import Selection

TASK = "cachetools-stale-overwrite"
AT_ONCE = 64
TRACES, STEPS = 500, 200


def run_agents(folder: Path, steps: int, *options: object, delay: float = 0, at_once: int = 1) -> Measured:
    """`at_once` trials of `steps` steps, none of which goes past its first step until all have reached it."""
    [task] = load_tasks("starter", Selection(ids=(TASK,)))
    everyone = threading.Barrier(at_once, timeout=600)

    def script(body: bytes) -> str | None:
        done = re.findall(rb"echo step-(\d+)", body[-5000:])
        step = int(done[-1]) + 1 if done else 1
        if step == 1:
            everyone.wait()
        fix = f"git apply <<'END'\n{task.gold_patch.decode()}END" if step == 1 else "ls"
        return f"echo step-{step}; seq 100; {fix}" if step < steps else None

    out = Path(tempfile.mkdtemp(dir=folder))
    (folder / "runner.toml").write_text('reuse_verdicts = false\n[sandbox]\nkind = "docker"\n')
    (folder / "eval.toml").write_text(
        "max_cost_usd = 5000\n[limits]\nmax_cost_usd = 5000\nmax_tokens = 1_000_000_000"
    )
    with serving(script, delay) as env:
        timing = measure(
            *(
                SCAFFOLDBENCH,
                "run",
                folder / "eval.toml",
                "--ids",
                TASK,
                "--scaffold",
                "bash",
                "--model",
                MODEL,
            ),
            *("--runner", folder / "runner.toml", "-k", at_once, "--workers", at_once, "--max-steps", steps),
            *("--out", out, *options),
            env=env,
        )
    if [(line.resolved, line.steps) for line in Run.load(out).lines] != [(True, steps)] * at_once:
        sys.exit(f"Not every trial was resolved at its first try:\n{timing.output}")
    size = sum(path.stat().st_size for path in out.rglob(TRACE))
    print(f"{at_once} x {steps} steps: {timing.seconds:.1f} s, traces {size / 1e6:.2f} MB", file=sys.stderr)
    return timing


def report_on(folder: Path, trials: int) -> Measured:
    chance, k = random.Random(0), 5
    arms = tuple(ArmInfo(id=name, label=name, scaffold=name) for name in "abcd")
    tasks = tuple(TaskInfo(id=f"task-{number}") for number in range(trials // k // len(arms)))
    with RunWriter(folder / f"stored-{trials}") as writer:
        writer.save_manifest(Manifest(name="stored", k=k, arms=arms, tasks=tasks))
        for task, arm, attempt in ((task, arm, n) for task in tasks for arm in arms for n in range(k)):
            cost, resolved = chance.random(), chance.random() < 0.6
            trial = Trial(
                task_id=task.id,
                arm=arm.label,
                arm_id=arm.id,
                attempt=attempt,
                status="graded",
                stop="done",
                resolved=resolved,
                cause=None if resolved else "not_fixed",
                diagnosed=True,
                steps=chance.randrange(60),
                usage=Usage(input=1000, cache_read=400_000, cache_write=30_000, output=8000),
                cost_usd=cost,
                spent_usd=cost,
            )
            writer.append(trial, sync=False)
    return measure(SCAFFOLDBENCH, "report", writer.path)


def audits(folder: Path) -> dict[str, Measured]:
    run = folder / "long"
    write_run(run, TRACES, STEPS)
    print(f"traces {sum(path.stat().st_size for path in run.rglob(TRACE)) / 1e6:.0f} MB", file=sys.stderr)
    return {
        f"audit of {TRACES} traces of {STEPS} steps": measure(SCAFFOLDBENCH, "audit", run),
        "the same again": measure(SCAFFOLDBENCH, "audit", run),
        "whatif of the same: none, fifo and mask": measure(SCAFFOLDBENCH, "whatif", run),
        "the same in 32,000 tokens": measure(SCAFFOLDBENCH, "whatif", run, "--context-window", 32_000),
    }


def runs_and_reports(folder: Path) -> dict[str, Measured]:
    run_agents(folder, 2)  # builds the image
    masked = ("--compaction", "fifo", "--context-window", 32_000)
    return {
        f"{AT_ONCE} trials at once, 10 steps, 2 s a reply": run_agents(folder, 10, delay=2, at_once=AT_ONCE),
        **{f"{steps:,} steps, whole history": run_agents(folder, steps) for steps in (100, 1000)},
        **{f"{steps:,} steps, fifo in 32,000": run_agents(folder, steps, *masked) for steps in (100, 1000)},
        **{f"report on {trials:,} trials": report_on(folder, trials) for trials in (1000, 10_000)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only-audit", action="store_true", help="time audit and whatif, which need no Docker"
    )
    only_audit = parser.parse_args().only_audit
    with tempfile.TemporaryDirectory() as name:
        results = ({} if only_audit else runs_and_reports(Path(name))) | audits(Path(name))
    rows = [
        [name, f"{timing.seconds:.1f} s", f"{timing.cpu_seconds:.1f} s", f"{timing.peak_megabytes:.0f} MB"]
        for name, timing in results.items()
    ]
    print_tables([Table("The whole process", ["", "time", "its CPU", "its peak memory"], rows)])


if __name__ == "__main__":
    main()
