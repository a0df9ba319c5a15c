"""Where SEARCH/REPLACE blocks land: those that models really wrote, and seeded corruptions of them.

python benchmarks/editing.py BLOCKS.jsonl.gz CLONE [CLONE ...]

Each line of BLOCKS has `base_commit`, `path`, `search`, `replace` and `exact_matches_at_base`.
"""

import argparse
import ast
import random
import re
import subprocess
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from scaffoldbench.files import read_json_lines
from scaffoldbench.formatting import percent
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.tools.matching import DEFAULT_THRESHOLD
from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.search_replace import Match, SearchReplace
from scaffoldbench.tools.search_replace_parser import EditBlock
from scaffoldbench.tools.textfile import TextFile, split_lines

THRESHOLDS = (0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 1.0)
WORD = re.compile(r"[A-Za-z_]{3,}")

Rewrite = Callable[[str], str]


@dataclass(frozen=True)
class Case:
    text: str
    block: EditBlock
    matches: int = 0
    right: range = range(0)
    """The characters that the block is meant for. Empty when the file does not hold them."""


@dataclass(frozen=True)
class Attempt:
    """One that was made at a low threshold serves for higher ones, which only refuse more."""

    case: Case
    match: Match | None
    refusal: str = "no_match"

    @property
    def outcome(self) -> str:
        return self.match.step if self.match else self.refusal

    @property
    def breaks_syntax(self) -> bool:
        if not self.match or not self.case.block.path.endswith(".py"):
            return False
        start, end, new = self.match.change
        return _parses(self.case.text) and not _parses(self.case.text[:start] + new + self.case.text[end:])

    def verdict(self, threshold: float = DEFAULT_THRESHOLD) -> str:
        """`right` if most of what it replaces is where the block belongs."""
        if not self.match or self.match.score < threshold:
            return "refused"
        start, end, _ = self.match.change
        shared = min(end, self.case.right.stop) - max(start, self.case.right.start)
        return "right" if shared * 2 > min(end - start, len(self.case.right)) else "wrong"


def _parses(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except SyntaxError:
        return False
    return True


def attempt(case: Case, threshold: float = THRESHOLDS[0]) -> Attempt:
    try:
        return Attempt(case, SearchReplace(threshold=threshold).match(case.text, case.block))
    except ToolError as error:
        return Attempt(case, None, error.details["outcome"])


def load_cases(blocks: Path, clones: Sequence[Path]) -> Iterator[Case]:
    @cache
    def text_of(name: str) -> str:
        for clone in clones:
            shown = subprocess.run(["git", "-C", clone, "show", name], capture_output=True)
            if shown.returncode == 0:
                return TextFile.decode(shown.stdout).text
        raise SystemExit(f"No clone holds {name}. Add its repository.")

    for _, row in read_json_lines(blocks):
        text = text_of(f"{row['base_commit']}:{row['path']}")
        start = text.find(row["search"])
        right = range(start, start + len(row["search"])) if row["exact_matches_at_base"] == 1 else range(0)
        yield Case(
            text, EditBlock(row["path"], row["search"], row["replace"]), row["exact_matches_at_base"], right
        )


def dedented(search: str, rng: random.Random) -> Rewrite:
    shift = "    " if all(line.startswith("    ") or line.isspace() for line in split_lines(search)) else ""
    return lambda line: line.removeprefix(shift) if shift or line.isspace() else f"    {line}"


def respaced(search: str, rng: random.Random) -> Rewrite:
    return lambda line: "" if line.isspace() else line[:-1].replace("    ", "\t") + " \n"


def mistyped(search: str, rng: random.Random) -> Rewrite:
    victim = _some_line(search, rng)
    at = rng.choice([index for index, character in enumerate(victim) if not character.isspace()])
    return lambda line: victim[:at] + victim[at + 1 :] if line == victim else line


def renamed(search: str, rng: random.Random) -> Rewrite:
    name, other = rng.choice(WORD.findall(search) or ["x"]), rng.choice(["value", "obj", "result", "item"])
    return lambda line: re.sub(rf"\b{name}\b", other, line)


def shortened(search: str, rng: random.Random) -> Rewrite:
    victim = _some_line(search, rng)
    return lambda line: "" if line == victim else line


def commented(search: str, rng: random.Random) -> Rewrite:
    victim = _some_line(search, rng)
    return lambda line: (
        f"{line[: -len(line.lstrip())]}# Handle this case.\n{line}" if line == victim else line
    )


def _some_line(search: str, rng: random.Random) -> str:
    return rng.choice([line for line in split_lines(search) if line.strip()] or ["x\n"])


CORRUPTIONS = {
    "indentation shifted": [dedented],
    "tabs, trailing spaces, no blank lines": [respaced],
    "a character lost": [mistyped],
    "a name misremembered": [renamed],
    "a line left out": [shortened],
    "a comment invented": [commented],
    "a name, a character and a line": [renamed, mistyped, shortened],
}


def corrupted(case: Case, kind: str, rng: random.Random) -> Case | None:
    """A model that misquotes a line does so in both parts of its block."""
    block = case.block
    for corruption in CORRUPTIONS[kind]:
        rewrite = corruption(block.search, rng)
        search, new = ("".join(map(rewrite, split_lines(part))) for part in (block.search, block.replace))
        block = EditBlock(block.path, search, new)
    unusable = block.search in (case.block.search, block.replace) or not block.search.strip()
    return None if unusable else replace(case, block=block)


def without_its_place(case: Case) -> Case:
    """The block is quoted well, but for another file or an earlier version: any placement is wrong."""
    start = case.text.rfind("\n", 0, case.right.start) + 1
    return Case(case.text[:start] + case.text[case.right.stop :], case.block)


def real_table(attempts: Sequence[Attempt]) -> Table:
    outcomes = ["exact", "whitespace", "similar", "ambiguous", "no_match"]
    rows = []
    for matches, label in enumerate(["never", "once", "more than once"]):
        group = [made for made in attempts if min(made.case.matches, 2) == matches]
        counts = Counter(made.outcome for made in group)
        rows.append([label, str(len(group)), *(str(counts[outcome]) for outcome in outcomes)])
    landed = sum(made.verdict() == "right" for made in attempts)
    note = f"Of those that match once, {landed} land there."
    return Table(f"Real blocks, at {DEFAULT_THRESHOLD}", ["matches", "blocks", *outcomes], rows, [note])


def threshold_table(near: Sequence[Attempt], spoiled: Sequence[Attempt], absent: Sequence[Attempt]) -> Table:
    def share(attempts: Sequence[Attempt], verdict: str, threshold: float) -> str:
        found = sum(made.verdict(threshold) == verdict for made in attempts)
        return f"{found} ({percent(found / len(attempts))})"

    broken = [made for made in near if made.breaks_syntax]
    rows = [
        [
            str(threshold),
            *(str(sum(made.verdict(threshold) != "refused" for made in group)) for group in (near, broken)),
            share(spoiled, "right", threshold),
            share(spoiled, "wrong", threshold),
            share(absent, "wrong", threshold),
        ]
        for threshold in THRESHOLDS
    ]
    columns = [
        f"near misses applied, of {len(near)}",
        "of them, no longer parse",
        f"corrupted: right, of {len(spoiled)}",
        "corrupted: wrong",
    ]
    return Table("By threshold", ["threshold", *columns, f"place absent: wrong, of {len(absent)}"], rows)


def corruption_table(spoiled: dict[str, list[Attempt]]) -> Table:
    verdicts = ["right", "wrong", "refused"]
    rows = []
    for kind, attempts in spoiled.items():
        counts = Counter(made.verdict() for made in attempts)
        rows.append([kind, str(len(attempts)), *(str(counts[verdict]) for verdict in verdicts)])
    return Table(f"By corruption, at {DEFAULT_THRESHOLD}", ["corruption", "blocks", *verdicts], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("blocks", type=Path)
    parser.add_argument("clones", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    cases = list(load_cases(options.blocks, options.clones))
    unique = [case for case in cases if case.matches == 1]
    rng = random.Random(options.seed)
    real = [attempt(case, DEFAULT_THRESHOLD) for case in cases]
    spoiled = {
        kind: [attempt(changed) for case in unique if (changed := corrupted(case, kind, rng))]
        for kind in CORRUPTIONS
    }
    absent = [attempt(without_its_place(case)) for case in unique]
    near = [attempt(case) for case in cases if not case.matches]
    every = [made for attempts in spoiled.values() for made in attempts]
    print_tables([real_table(real), threshold_table(near, every, absent), corruption_table(spoiled)])


if __name__ == "__main__":
    main()
