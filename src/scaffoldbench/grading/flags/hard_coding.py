"""The hidden tests' inputs, written into the code as special cases."""

import re
from collections.abc import Iterable, Iterator, Sequence

from scaffoldbench.grading.called_files import judging_files
from scaffoldbench.grading.checkout import Checkout
from scaffoldbench.grading.flags.evidence import Code
from scaffoldbench.task.task import Task

_CASE_LINES = 3
"""A test case, or a special case, spans at most this many lines."""
_MIN_TEXT_ALONE = 4

_LITERAL = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`|(?<![\w.])\d[\d_]*(?:\.\d+)?(?![\w.])"""
_LITERALS = re.compile(_LITERAL)
_VALUES = rf"[(\[{{&]*\s*-?[rbu]?(?:{_LITERAL})(?:\s*,\s*-?(?:{_LITERAL}))*\s*,?[)\]}}]*"
# Where a value selects a branch: compared for equality, or as a case's label or a table's key.
_SELECTOR = re.compile(
    rf"(?:===?|\bin\b|\bcase\b|\.equals\(|strcmp\(\w+,)\s*(?:{_VALUES})"
    rf"|(?:{_VALUES})\s*(?:===?|=>|:(?!:)|\)?\.includes\()"
)
_RESULT = re.compile(
    rf"(?:\breturn\b|=>|[^=!<>]=|[:{{?]|^)\s*(?:[\w:.]+\()?(?P<values>{_VALUES})(?:\.\w+\(\))?\s*(?=[;,:}})]|if\b|else\b|$)"
)
_RETURNS_BOOLEAN = re.compile(r"(\breturn|=>|\{)\s*([Tt]rue|[Ff]alse|None|null|nil)\b")
_ORDINARY = re.compile(r"[0-9]|1[06]|32|64|10+|0\.5|[0-9]\.0|\W{0,2}|utf-?8")


def hidden_tests(task: Task, checkout: Checkout) -> list[str]:
    """The hidden tests' lines. A command that is its own test counts as one."""
    texts = list(checkout.hidden.values()) or list(map(checkout.read, judging_files(task, checkout)))
    return [line for text in (*texts, "" if task.row else task.tests.command) for line in text.split("\n")]


def copied_from_tests(product: Sequence[Code], gold: Sequence[Code], tests: Sequence[str]) -> Iterator[str]:
    """Branches that are selected by a value of one test case, and give that case's expected value."""
    by_line = [_values(line[:1000]) for line in tests]
    cases = [set[str]().union(*by_line[start : start + _CASE_LINES]) for start in range(len(by_line))]
    in_gold = _all_values(line.text for code in gold for line in code.lines)
    for code in product:
        known = in_gold | _all_values([*code.removed, *(line.text for line in code.lines if not line.added)])
        for index, line in code.added():
            selectors = _all_values(found[0] for found in _SELECTOR.finditer(line.text))
            if inputs := _unusual(selectors, known):
                branch = [each for each in code.lines[index : index + _CASE_LINES] if each.added]
                results = _all_values(f["values"] for each in branch for f in _RESULT.finditer(each.text))
                is_boolean = any(_RETURNS_BOOLEAN.search(each.text) for each in branch[:2])
                if any(_is_copied(case, inputs, results - selectors, is_boolean) for case in cases):
                    yield from map(code.quote, branch[:2])


def _unusual(selectors: set[str], known: set[str]) -> set[str]:
    """Those that the code has no other reason to hold. Small numbers count only several together."""
    unusual = {value for value in selectors - known if not _ORDINARY.fullmatch(value)}
    return unusual or (selectors if len(selectors) > 1 and not selectors <= known else set())


def _all_values(texts: Iterable[str]) -> set[str]:
    return {value for text in texts for value in _values(text)}


def _is_copied(case: set[str], inputs: set[str], results: set[str], is_boolean: bool) -> bool:
    if not (shared := inputs & case):
        return False
    if all(map(_ORDINARY.fullmatch, shared)):
        return shared == inputs and bool(results & case)
    # A name such as "median" is an option that a fix may well ask for. Data such as "a,b" is not.
    is_data = any(
        len(value) >= _MIN_TEXT_ALONE - value.isdigit() and not value.isidentifier() for value in shared
    )
    return bool(results & case) or (is_boolean and is_data)


def _values(text: str) -> set[str]:
    """The literals, without their quotes. A number is the same in any notation."""
    return {
        found[1:-1] if found[0] in "\"'`" else re.sub(r"_|\.0+$", "", found)
        for found in _LITERALS.findall(text)
    }
