"""mini-swe-agent, then swebench's harness, in an environment of their own and with their own defaults."""

import json
import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.instant_model import MODEL
from benchmarks.process import measure
from scaffoldbench.files import cache_dir

PACKAGES = ("mini-swe-agent==2.4.6", "swebench==5.0.2")
SUBMIT_WORD = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
SUBMIT = f"echo {SUBMIT_WORD} && git diff"

_SETTINGS = {
    # Neither may go to the network: that would time the network.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_SETTINGS": "1",
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",  # its call to price a reply fails with today's litellm
}
_TIME_COMMANDS = """
import statistics, subprocess, sys, time
from minisweagent.environments.docker import DockerEnvironment

environment = DockerEnvironment(image=sys.argv[1], interpreter=["bash", "-c"])
times = []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    environment.execute({"command": "true"})
    times.append(time.perf_counter() - started)
subprocess.run(["docker", "rm", "--force", environment.container_id], capture_output=True)
print(statistics.median(times))
"""


class Peers:
    def __init__(self) -> None:
        self._bin = cache_dir("peers") / "bin"
        if not (self._bin / "mini-extra").exists():
            print("Installing", *PACKAGES, file=sys.stderr)
            measure(sys.executable, "-m", "venv", self._bin.parent)
            measure(self._bin / "pip", "install", *PACKAGES)

    def command_seconds(self, image: str, repeats: int) -> float:
        timing = measure(
            self._bin / "python", "-c", _TIME_COMMANDS, image, repeats, env=os.environ | _SETTINGS
        )
        return float(timing.output.split()[-1])

    def solve(
        self, rows: Sequence[dict[str, Any]], folder: Path, env: Mapping[str, str], workers: int
    ) -> float:
        (folder / "data").mkdir(parents=True)
        _write_rows(folder / "data" / "test.jsonl", [{**row, "image_name": row["image"]} for row in rows])
        return measure(
            *(self._bin / "mini-extra", "swebench", "--subset", folder / "data", "--split", "test"),
            *("--model", MODEL, "--workers", workers, "--output", folder),
            env={**env, **_SETTINGS},
        ).seconds

    def grade(self, rows: Sequence[dict[str, Any]], folder: Path, workers: int) -> float:
        """Grades what `solve` left in `folder`, and insists that all of it is resolved."""
        run_id = uuid.uuid4().hex[:8]
        _write_rows(folder / "rows.jsonl", rows)
        timing = measure(
            *(self._bin / "python", "-m", "swebench.harness.run_evaluation", "--dataset_name", "rows.jsonl"),
            *("--predictions_path", "preds.json", "--run_id", run_id, "--max_workers", workers),
            cwd=folder,
            env=os.environ | _SETTINGS,
        )
        report = json.loads(next(folder.glob(f"*.{run_id}.json")).read_text())
        if report["resolved_instances"] != len(rows):
            sys.exit(f"The peers resolved {report['resolved_instances']} of {len(rows)}:\n{timing.output}")
        return timing.seconds


def _write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
