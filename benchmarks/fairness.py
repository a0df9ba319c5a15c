"""How mining's checks of fairness agree with the labels that OpenAI's annotators gave to SWE-bench tasks.

    python benchmarks/fairness.py TASKS LABELS CLONES [--without ROWS] [--out FILE]

TASKS holds SWE-bench rows, and LABELS is the annotations' CSV file. CLONES has a git clone, bare or not, of
each repository as `owner__name`. No test is run. docs/measurements.md has the method.
"""

import argparse
import csv
import io
import json
import sys
import tempfile
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

from clones import CommitSources
from scipy.stats import binomtest, fisher_exact

from scaffoldbench.authoring.ecosystems.base import Change
from scaffoldbench.authoring.ecosystems.python import Python
from scaffoldbench.authoring.git import git
from scaffoldbench.authoring.git_history import Commit, Repository, Tree
from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.fairness.review import review
from scaffoldbench.authoring.mine.statement import flags
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_text
from scaffoldbench.formatting import percent
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.task import Task

SEVERE = 2
"""The annotators graded from 0 to 3. SWE-bench Verified leaves out a task with this grade or a higher one."""
LABELS = {"false_negative": "Tests that may fail a right fix", "underspecified": "An unclear statement"}


@dataclass(frozen=True)
class Outcome:
    task: str
    flags: list[str]
    left_out: list[str]
    missing: list[str]
    """What the interface gives and the statement did not."""

    @property
    def findings(self) -> dict[str, bool]:
        return {
            "flagged": bool(self.flags),
            "interface adds to it": bool(self.missing),
            "tests left out": bool(self.left_out),
            "any of these": bool(self.flags or self.missing or self.left_out),
        }


def candidate_of(task: Task, clone: Path, scratch: Path) -> Candidate:
    """The task as a commit, in a repository that borrows the clone's objects and writes none there."""
    git(scratch, "init", "--quiet")
    objects = git(clone, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    (scratch / ".git/objects/info/alternates").write_bytes(objects)
    git(scratch, "read-tree", base := task.row["base_commit"])
    for patch in (task.gold_patch, task.test_patch):
        (scratch / "patch").write_bytes(patch)
        git(scratch, "apply", "--cached", "--whitespace=nowarn", "patch")
    repository, day = Repository(scratch), date.min
    before, after = Tree(repository, base), Tree(repository, git(scratch, "write-tree").decode().strip())
    test_files = tuple(changed_paths(task.test_patch))
    change = Change(before, after, day, task.gold_patch, task.test_patch, test_files, ())
    return Candidate(Commit(after.commit, (base,), day, ""), Python(), change)


def examine(task: Task, clone: Path) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        candidate = candidate_of(task, clone, Path(scratch))
        found = review(task, candidate)
        flagged = [*flags(task.statement, candidate, report=task.statement), *found.flags]
    interface = found.interface
    declared = [name for each in interface.declarations for name in each.new_names]
    missing = [name for name in declared if name not in task.statement]
    missing += [*interface.names, *interface.errors, *interface.texts]
    return Outcome(task.id, flagged, sorted(found.left_out), missing)


def share(part: int, whole: int) -> str:
    if not whole:
        return "undefined"
    low, high = binomtest(part, whole).proportion_ci(method="wilson")
    return f"{percent(part / whole, 0)} ({low:.0%} to {high:.0%})"


def agreement(title: str, outcomes: list[Outcome], bad: set[str]) -> Table:
    rows = []
    for finding in outcomes[0].findings:
        found = {outcome.task for outcome in outcomes if outcome.findings[finding]}
        hits, false_alarms, misses = len(found & bad), len(found - bad), len(bad - found)
        rest = len(outcomes) - len(found | bad)
        p_value = fisher_exact([[hits, false_alarms], [misses, rest]]).pvalue
        counts = map(str, (hits, false_alarms, misses, rest))
        rows.append([finding, *counts, share(hits, len(found)), share(hits, len(bad)), f"{p_value:.2g}"])
    columns = ["finding", "both", "only found", "only labelled", "neither", "precision", "recall", "p"]
    notes = [
        f"{len(bad)} of {len(outcomes)} have the label, so chance has a precision of "
        f"{percent(len(bad) / len(outcomes), 0)}. Intervals are Wilson's, and p is from Fisher's test."
    ]
    return Table(title, columns, rows, notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks")
    parser.add_argument("labels", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--without", metavar="ROWS", help="leave out the tasks in these rows")
    parser.add_argument("--out", type=Path, help="a JSONL file for every outcome")
    arguments = parser.parse_args()
    labels = {row["instance_id"]: row for row in csv.DictReader(io.StringIO(read_text(arguments.labels)))}
    held_out = {task.id for task in load_tasks(arguments.without)} if arguments.without else set()
    tasks = [task for task in load_tasks(arguments.tasks) if task.id in labels and task.id not in held_out]

    outcomes = []
    for number, task in enumerate(tasks, 1):
        clone = arguments.clones / task.repo.replace("/", "__")
        if CommitSources(clone, task.row["base_commit"]).exists():
            outcomes.append(examine(task, clone))
        print(f"{number}/{len(tasks)} {task.id}", file=sys.stderr)
    if not outcomes:
        raise InputError(f"{arguments.clones} has no labelled task's commit. Name each clone owner__name.")
    if arguments.out:
        arguments.out.write_text("".join(json.dumps(asdict(outcome)) + "\n" for outcome in outcomes))
    print(f"{len(outcomes)} of {len(tasks)} labelled tasks have their commit in a clone.")
    print_tables(
        [
            agreement(title, outcomes, {o.task for o in outcomes if float(labels[o.task][label]) >= SEVERE})
            for label, title in LABELS.items()
        ]
    )


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
