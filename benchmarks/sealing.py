"""Time starting a sealed sandbox and patch collection on a task, over several trials.

    python benchmarks/sealing.py verified:ids=django__django-16485

Set SCAFFOLDBENCH_CACHE to an empty folder to see a first trial, in which the objects are walked.
"""

import argparse
import time
from contextlib import closing

from scaffoldbench.experiment.runner import load_runner
from scaffoldbench.grading.choose import verifier_for
from scaffoldbench.task.environment import Environments
from scaffoldbench.task.load import load_tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks")
    parser.add_argument("--runner")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    tasks = load_tasks(arguments.tasks)
    with Environments.open(
        load_runner(arguments.runner).sandbox, recipes=[t.recipe for t in tasks]
    ) as opened:
        for task in tasks:
            environment = opened.prepare(task.recipe)
            verifier = verifier_for(task)
            for trial in range(arguments.trials):
                began = time.perf_counter()
                with closing(verifier.start(environment)) as sandbox:
                    sealed = time.perf_counter()
                    sandbox.write("new_file.txt", b"a change\n")
                    verifier.collect(sandbox)
                    collected = time.perf_counter()
                print(f"{task.id} #{trial}: start {sealed - began:.2f} s, collect {collected - sealed:.2f} s")


if __name__ == "__main__":
    main()
