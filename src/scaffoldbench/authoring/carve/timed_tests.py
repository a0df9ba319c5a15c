"""Finding the tests that measure a duration, and so could fail a right fix on a busy machine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from scaffoldbench.authoring.source_code import Name, read_source

_CLOCK = re.compile(
    r"(perf_counter|monotonic|process_time|time)(_ns)?|default_timer|clock(_gettime)?|gettimeofday"
)
_STOPWATCHES = ("timeit", "Since")


def timed_tests(tests: Iterable[str], files: Mapping[str, bytes]) -> set[str]:
    """Those that read a clock twice, or use a function of the test files that does."""
    timed: set[str] = set()
    users = defaultdict(set)
    for path, content in files.items():
        source = read_source(path, content.decode(errors="replace"))
        by_line = defaultdict(list)
        for name in source.names:
            by_line[name.line].append(name)
        for function in (each for each in source.definitions if each.kind == "function"):
            names = [name for line in function.lines for name in by_line[line]]
            if _measures_time(names):
                timed.add(function.name)
            for name in names:
                users[name.text].add(function.name)
    waiting = list(timed)
    while waiting:
        new = users[waiting.pop()] - timed
        timed |= new
        waiting += new
    return {test for test in tests if _function_of(test) in timed}


def _function_of(test: str) -> str:
    """Without its class, parameters or subtest."""
    return test.partition("[")[0].rpartition("::")[2].partition("/")[0]


def _measures_time(names: Sequence[Name]) -> bool:
    calls = [name for name in names if name.arguments is not None]
    # With arguments, `time` makes a time of day.
    readings = [n for n in calls if _CLOCK.fullmatch(n.text) and (n.text != "time" or not n.arguments)]
    return len(readings) > 1 or any(name.text in _STOPWATCHES for name in calls)
