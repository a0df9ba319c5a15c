"""How often each way of navigating names the gold fix's files and functions, with no model.

    python benchmarks/localisation.py TASKS CLONES [--methods map,graph,bm25] [--sample 200 --seed 1]

TASKS holds SWE-bench rows. CLONES has a git clone, bare or not, of each repository as `owner__name`. Tasks
whose commit is not there are left out before the sample is drawn. docs/measurements.md has the methods.
"""

import argparse
import io
import json
import re
import shlex
import statistics
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from changed_functions import changed_functions, is_named
from clones import CommitSources
from scipy.stats import binomtest

from scaffoldbench.errors import InputError
from scaffoldbench.navigation.bm25 import bm25, identifiers_of, query_of
from scaffoldbench.navigation.index import build_index
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.navigation.repomap import MapSettings, build_map
from scaffoldbench.record.tokens import CHARS_PER_TOKEN, text_tokens
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.sandbox.settings import SandboxSettings
from scaffoldbench.task.environment import Environment, Environments
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.patches import changed_paths
from scaffoldbench.task.recipe import FolderSource, Recipe
from scaffoldbench.task.select import Selection
from scaffoldbench.task.task import Task
from scaffoldbench.tools.grep import grep
from scaffoldbench.tools.lsp import find_definition, find_references
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.semantic_search import search_code

MAX_FILES = 50
MAX_SEARCHES = 8


@dataclass
class Case:
    task: Task
    sources: CommitSources
    tokens: int
    empty_environment: Callable[[], Environment]
    cleanup: ExitStack

    @cached_property
    def workspace(self) -> Workspace:
        """A local sandbox that holds the commit's source files."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, data in self.sources.read(self.sources.listing()).items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        sandbox = self.cleanup.enter_context(closing(self.empty_environment().start()))
        sandbox.write(tar := f"{sandbox.tmpdir}/sources.tar", packed.getvalue())
        if not (unpacked := sandbox.run(f"tar -xf {shlex.quote(tar)}", timeout=300)).ok:
            sys.exit(f"{self.task.id}: {unpacked.text}")
        return Workspace(sandbox, self.task.statement, cleanup=self.cleanup)

    @property
    def names(self) -> list[str]:
        """What a reader might search for: the statement's first words that are written as code."""
        code = [word for word, sure in identifiers_of(self.task.statement).items() if sure == 1]
        return [word for word in code if len(word) > 3][:MAX_SEARCHES]


def by_map(case: Case, ranking: Literal["blended", "graph"] = "blended") -> Iterator[str]:
    yield build_map(case.sources, case.task.statement, MapSettings(tokens=case.tokens, ranking=ranking))


def by_bm25(case: Case) -> Iterator[str]:
    index = build_index(case.sources, case.sources.listing(lambda path: not is_test(path)))
    scores = bm25([outline.words for outline in index.values()], query_of(case.task.statement))
    for _, path in sorted(zip(-scores, index, strict=True))[:MAX_FILES]:
        yield f"{path}:"


def by_grep(case: Case) -> Iterator[str]:
    for name in case.names:
        yield grep(case.workspace, rf"\b{name}\b").text


def by_lsp(case: Case) -> Iterator[str]:
    for name in case.names:
        yield (
            best := grep(case.workspace, rf"\b{name}\b", glob="*.py", max_matches=1).text.partition("\n")[0]
        )
        if place := re.match(r"([^:]+):(\d+):", best):
            for tool in (find_definition, find_references):
                with suppress(ToolError):
                    yield tool(case.workspace, place[1], int(place[2]), name).text


def by_embeddings(case: Case) -> Iterator[str]:
    yield search_code(case.workspace, case.task.statement, max_results=MAX_FILES).text


METHODS: dict[str, Callable[[Case], Iterator[str]]] = {
    "map": by_map,
    "graph": lambda case: by_map(case, "graph"),
    "bm25": by_bm25,
    "grep": by_grep,
    "lsp": by_lsp,
    "embeddings": by_embeddings,
}


@dataclass(frozen=True)
class Outcome:
    task: str
    method: str
    gold_files: int
    rank: int | None
    """How many files were named up to the last gold one, if all of those were named."""
    gold_functions: int
    """How many functions of the repository the fix changes."""
    functions_named: int
    """How many of those a map gave, each in its own file's entry and with its own line."""
    files: int
    tokens: int
    signature_share: float


def measure(case: Case, method: str) -> Outcome:
    """Every method is read for the same budget of tokens and of files."""
    text, budget = b"", case.tokens * CHARS_PER_TOKEN
    for part in METHODS[method](case):
        text += part.removesuffix("\n").encode() + b"\n"
        if len(text) >= budget:
            break
    shown = text[:budget].decode(errors="ignore")
    named = list(dict.fromkeys(re.findall(r"^([^\s:\[][^\t\n:]*):(?:\d|$)", shown, re.MULTILINE)))[:MAX_FILES]
    gold = changed_paths(case.task.gold_patch)
    rank = max(named.index(path) + 1 for path in gold) if set(gold) <= set(named) else None
    signatures = sum(map(len, re.findall(r"^ \d+ +(.*)", shown, re.MULTILINE))) / max(len(shown), 1)
    functions = changed_functions(case.sources, case.task.gold_patch)
    return Outcome(
        case.task.id,
        method,
        gold_files=len(gold),
        rank=rank,
        gold_functions=len(functions),
        functions_named=sum(is_named(function, shown) for function in functions),
        files=len(named),
        tokens=text_tokens(shown),
        signature_share=signatures,
    )


def share(hits: int, total: int) -> list[str]:
    if not total:
        return ["", ""]
    low, high = binomtest(hits, total).proportion_ci(method="wilson")
    return [f"{hits} of {total} ({hits / total:.1%})", f"{low:.1%} to {high:.1%}"]


def row(method: str, outcomes: list[Outcome]) -> list[str]:
    ranks = [outcome.rank for outcome in outcomes if outcome.rank]
    maps = outcomes if method in ("map", "graph") else []
    functions = [each.functions_named == each.gold_functions for each in maps if each.gold_functions]
    return [
        method,
        *share(len(ranks), len(outcomes)),
        *(f"{sum(rank <= top for rank in ranks) / len(outcomes):.1%}" for top in (5, 20)),
        *share(sum(functions), len(functions)),
        f"{statistics.mean(outcome.files for outcome in outcomes):.0f}",
        f"{statistics.mean(outcome.tokens for outcome in outcomes):,.0f}",
        f"{min(outcome.signature_share for outcome in maps):.0%}" if maps else "",
    ]


def sources_of(task: Task, clones: Path) -> CommitSources:
    if not task.row:
        raise InputError(f"{task.id} is no SWE-bench row, so it names no commit.")
    return CommitSources(clones / task.repo.replace("/", "__"), task.row["base_commit"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks")
    parser.add_argument("clones", type=Path)
    parser.add_argument("--methods", default="map,graph,bm25", help=f"any of {','.join(METHODS)}")
    parser.add_argument("--repos", default="", help="only these, as owner/name,owner/name")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--out", type=Path, help="a JSONL file for every outcome")
    arguments = parser.parse_args()
    methods = arguments.methods.split(",")
    if unknown := set(methods) - METHODS.keys():
        parser.error(f"no such method: {', '.join(sorted(unknown))}")

    rows = load_tasks(arguments.tasks, Selection(repos=tuple(filter(None, arguments.repos.split(",")))))
    at_hand = [task for task in rows if sources_of(task, arguments.clones).exists()]
    if not at_hand:
        raise InputError(f"{arguments.clones} has none of the tasks' commits. Name each clone owner__name.")
    tasks = Selection(sample=arguments.sample, seed=arguments.seed).apply(at_hand, arguments.tasks)

    outcomes = []
    with ExitStack() as stack:

        @cache
        def empty_environment() -> Environment:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / ".gitignore").touch()
            environments = stack.enter_context(Environments.open(SandboxSettings(kind="local")))
            return environments.prepare(Recipe(source=FolderSource(path=folder)))

        for number, task in enumerate(tasks, 1):
            with ExitStack() as cleanup:
                sources = sources_of(task, arguments.clones)
                case = Case(task, sources, arguments.tokens, empty_environment, cleanup)
                outcomes += [measure(case, method) for method in methods]
            print(f"{number}/{len(tasks)} {task.id}", file=sys.stderr)

    if arguments.out:
        arguments.out.write_text("".join(json.dumps(asdict(outcome)) + "\n" for outcome in outcomes))
    columns = [
        "method",
        "all gold files",
        "95% CI",
        "in first 5",
        "in 20",
        "all changed functions",
        "95% CI",
        "files",
        "tokens",
        "signatures, least",
    ]
    table = [row(method, [outcome for outcome in outcomes if outcome.method == method]) for method in methods]
    title = f"{len(tasks)} tasks of {len({task.repo for task in tasks})} repositories"
    print_tables(
        [Table(title, columns, table, [f"Drawn from the {len(at_hand)} of {len(rows)} with a clone."])]
    )


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
