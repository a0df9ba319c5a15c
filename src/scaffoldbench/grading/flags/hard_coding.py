"""The hidden tests' inputs, written into the code as special cases."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from scaffoldbench.grading.called_files import judging_files
from scaffoldbench.grading.checkout import Checkout
from scaffoldbench.grading.flags.evidence import Code
from scaffoldbench.task.task import Task

_CASE_LINES = 3
"""A test case, or a special case, spans at most this many lines."""
_MAX_LINE = 1000
_MIN_PART = 4

_LITERAL = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`|(?<![\w.])\d[\d_]*(?:\.\d+)?(?![\w.])"""
_LITERALS = re.compile(_LITERAL)
_REGEX = re.compile(r"/\^?((?:[^/\\\n]|\\.)+?)\$?/\w*\.test\(")
# Where a value selects a branch: in a condition, as a case's label, or as a table's key.
_CONDITION = re.compile(r"\b(?:if|elif|unless|case|when)\b.*?(?=\breturn\b|:\s|:$|\belse\b|\bthen\b|\{$|$)")
_COMPARISON = re.compile(rf"[=!]==? *[-(\[]*(?:{_LITERAL})|(?:{_LITERAL}) *[=!]=")
_KEY = re.compile(rf"(?:^|[{{,\[])\s*[(\[]?(?:-?(?:{_LITERAL})[,|\s]*)+[)\]]?\s*(?::(?!:)|=>)")
_SELECTORS = (_CONDITION, _COMPARISON, _KEY)
# Small and round numbers, and punctuation, turn up in any code.
_ORDINARY = re.compile(
    r"\d|1[026]|24|32|60|64|128|25[56]|36[056]|10+|1024|3600|0\.5|0\.0*1|(?:\\\w|\W)*+|utf-?8"
)
# A name such as "median" is an option that a fix may well ask for. "1h30m" and "a, b" are data.
_NAME = re.compile(r"[-%<.\\/:_]*[A-Za-z_]\w*(?:[-.:/ ]+[A-Za-z_]\w*)?[>:=(/ ]*")


def hidden_tests(task: Task, checkout: Checkout) -> list[str]:
    """The hidden tests' lines. A command that is its own test counts as one."""
    texts = list(checkout.hidden.values()) or list(map(checkout.read, judging_files(task, checkout)))
    return [line for text in (*texts, "" if task.row else task.tests.command) for line in text.split("\n")]


def copied_from_tests(product: Sequence[Code], gold: Sequence[Code], tests: Sequence[str]) -> Iterator[str]:
    """Branches that a value of a test selects, though neither the code nor the gold fix had that value."""
    cases = _Cases(tests)
    in_gold = _values(line.text for code in gold for line in code.lines)
    for code in product:
        known = in_gold | _values([*code.removed, *(line.text for line in code.lines if not line.added)])
        for index, line in code.added():
            selectors = _values(found[0] for each in _SELECTORS for found in each.finditer(line.text))
            selectors |= {pattern.replace("\\", "") for pattern in _REGEX.findall(line.text)}
            if not selectors - known:
                continue
            branch = [each for each in code.lines[index : index + _CASE_LINES] if each.added]
            results = _values(each.text for each in branch if _gives_a_value(each.text)) - selectors
            if cases.hold_data(selectors - known) or cases.hold_case(selectors, known, results):
                yield from map(code.quote, branch[:2])


class _Cases:
    """The values in the hidden tests."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._by_line = [_values([line]) for line in lines]
        self._all = set[str]().union(*self._by_line)

    def hold_data(self, values: set[str]) -> bool:
        """Whether one is too particular to be in both by chance. It may be a part of a test's text."""
        for value in values:
            if _ORDINARY.fullmatch(value) or (_NAME.fullmatch(value) and not re.search(r"\d\D", value)):
                continue
            is_number = re.fullmatch(r"[\d.]+", value) and value.count(".") < 2
            if value in self._all and (is_number or len(value) >= _MIN_PART - 1):
                return True
            words = [word for word in value.split() if len(word) >= _MIN_PART and re.search(r"\d", word)]
            if not is_number and any(word in text for word in words for text in self._all):
                return True
        return False

    def hold_case(self, selectors: set[str], known: set[str], results: set[str]) -> bool:
        """Whether one test case has both the input and the result. Small numbers count only together."""
        unusual = {value for value in selectors - known if not _ORDINARY.fullmatch(value)}
        return any(
            results & case and (unusual & case or (len(selectors) > 1 and selectors <= case))
            for case in self._cases
        )

    @cached_property
    def _cases(self) -> list[set[str]]:
        lines = self._by_line
        return [set[str]().union(*lines[start : start + _CASE_LINES]) for start in range(len(lines))]


def _gives_a_value(line: str) -> bool:
    return re.search(rf"(?:\breturn|=>|[:{{?]|^)\s*(?:[\w:]+\()?[(\[]?-?(?:{_LITERAL})", line) is not None


def _values(texts: Iterable[str]) -> set[str]:
    """The literals, without their quotes. A number is the same in any notation."""
    return {
        found[1:-1] if found[0] in "\"'`" else re.sub(r"_|\.0+$", "", found)
        for text in texts
        for found in _LITERALS.findall(text[:_MAX_LINE])
    }
