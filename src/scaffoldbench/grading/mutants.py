"""Mutation testing of hidden tests, as evidence that they ran where only an exit status or a reward judges.

A mutant is the hidden tests with one expectation changed. If the gold fix then fails and a patch still
passes, that patch's pass does not come from the tests.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from scaffoldbench.grading.log_errors import Log
from scaffoldbench.grading.protocol import Verdict
from scaffoldbench.navigation.paths import is_source

COMMAND = "the test command"
"""The name of a mutant that changes the command, and no file."""
MAX_MUTANTS = 5

_MIN_SECONDS = 60
_ASSERTION = re.compile(r"(?i)assert|expect|check|require|want|equal|\b(grep|diff|cmp|test)\b|\[ |[=!]=")
# Comments, imports, loops, alternatives, and the lines that pass a result on.
_UNSUITABLE = re.compile(
    r"^\s*(#|//|/?\*|(import|from|use|package|def|func|fn|for|while|set)\b)|\brequire\(|__name__|\$\?|reward"
    r"|\bor\b|\|\|(?! *(exit|\{|return|fail))"
)
_OPPOSITES = (
    *((" == ", " != "), (" === ", " !== "), (" -eq ", " -ne "), ("assert_eq!", "assert_ne!")),
    *(("assertEqual(", "assertNotEqual("), ("assertTrue(", "assertFalse("), (".toBe(", ".not.toBe(")),
    *((".strictEqual(", ".notStrictEqual("), (".equal(", ".notEqual("), (".toEqual(", ".not.toEqual(")),
    *((".deepStrictEqual(", ".notDeepStrictEqual("), (".deepEqual(", ".notDeepEqual(")),
)
_NUMBER = re.compile(r"(?<![\w.$&%-])(?<!exit )(?<!exit\()\d{1,15}(?![\w>])")
_END_OF_TEXT = re.compile(r"""(?<=\w)(?=["'](?!\w))""")
_BARE_ASSERTION = re.compile(r"\bassert (?=\w)|\bassert(!|\.ok)?\((?=\w)|\b(?=grep )")


@dataclass(frozen=True)
class Mutant:
    """One file of the hidden tests, with one line changed."""

    path: str
    line: str
    text: str = field(repr=False)


def mutants_of(texts: Mapping[str, str], new_lines: Collection[str] = ()) -> list[Mutant]:
    """Assertions come first, and among them the new ones and then the last, which show most."""
    ranked = []
    for path, text in texts.items():
        lines = text.split("\n")
        is_code = is_source(path) or path == COMMAND
        for number, line in enumerate(lines):
            if changed := _mutated(line) if is_code else _mutated_data(line):
                rank = not (is_code and _ASSERTION.search(line)), path == COMMAND, line not in new_lines
                ranked.append(((*rank, len(lines) - number), path, number, changed))
    mutants = []
    for _, path, number, changed in sorted(ranked)[:MAX_MUTANTS]:
        lines = texts[path].split("\n")
        lines[number] = changed
        mutants.append(Mutant(path, changed.strip()[:200], "\n".join(lines)))
    return mutants


def seconds_for_mutant(passed: Verdict) -> float:
    """A mutant may never end, so it gets little more time than the tests have just taken."""
    return max(_MIN_SECONDS, 3 * passed.seconds)


class MutationCheck:
    """Runs one task's mutants, and remembers what the gold fix does with each."""

    def __init__(self) -> None:
        self._gold_fails: dict[Mutant, bool] = {}

    def undetected(
        self, mutants: list[Mutant], run: Callable[[Mutant], Verdict], run_gold: Callable[[Mutant], Verdict]
    ) -> Mutant | None:
        """A mutant that the gold fix fails, if the patch that `run` tests fails none."""
        survivors = []
        for mutant in mutants:
            if self._gold_fails.get(mutant, True):
                verdict = run(mutant)
                if verdict.resolved:
                    survivors.append(mutant)
                elif not _is_malformed(verdict):
                    return None
        return next(self.failed_by_gold(survivors, run_gold), None)

    def failed_by_gold(
        self, mutants: list[Mutant], run_gold: Callable[[Mutant], Verdict]
    ) -> Iterator[Mutant]:
        for mutant in mutants:
            if mutant not in self._gold_fails:
                if not (verdict := run_gold(mutant)).repeatable:
                    continue
                self._gold_fails[mutant] = not verdict.resolved
            if self._gold_fails[mutant]:
                yield mutant


def not_run_reason(mutant: Mutant) -> str:
    return (
        f"nothing shows that the hidden tests ran: they pass even with `{mutant.line}` in {mutant.path}, "
        "which the gold fix fails"
    )


def _is_malformed(failed: Verdict) -> bool:
    """A mutant that does not compile fails before any test runs."""
    return any(error.is_from_loading for error in Log(failed.output).errors)


def _mutated(line: str) -> str | None:
    if _UNSUITABLE.search(line):
        return None
    for one, other in _OPPOSITES:
        for old, new in ((one, other), (other, one)):
            if old in line:
                return line.replace(old, new, 1)
    if changed := _with_other_number(line):
        return changed
    if found := _BARE_ASSERTION.search(line):
        negation = "not " if found[0] == "assert " else "!" if found[0] else "! "
        return line[: found.end()] + negation + line[found.end() :]
    ends = [found.start() for found in _END_OF_TEXT.finditer(line)]
    return f"{line[: ends[-1]]}x{line[ends[-1] :]}" if ends else None


def _mutated_data(line: str) -> str | None:
    if line.lstrip().startswith("#"):
        return None
    return _with_other_number(line) or (
        re.sub(r"(?<=[^\W\d])(?=\W*$)", "x", line) if any(map(str.isalpha, line)) else None
    )


def _with_other_number(line: str) -> str | None:
    if not (numbers := list(_NUMBER.finditer(line))):
        return None
    last = numbers[-1]
    return f"{line[: last.start()]}{int(last[0]) + 1}{line[last.end() :]}"
