"""Compares a task's hidden tests with its statement, and says what would make the task fair."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from scaffoldbench.authoring.mine.candidate import Candidate
from scaffoldbench.authoring.mine.fairness.changed_code import ChangedFile, read_changes
from scaffoldbench.authoring.mine.fairness.interface import MAX_ENTRIES, Interface, interface_of
from scaffoldbench.authoring.mine.fairness.locate import Lines, TestFinder
from scaffoldbench.authoring.mine.fairness.names import NameFinder, Use
from scaffoldbench.authoring.mine.fairness.private import PrivateUse, private_uses
from scaffoldbench.authoring.mine.fairness.texts import exact_texts
from scaffoldbench.formatting import plural, some
from scaffoldbench.task.patches import removed_lines, split_patch
from scaffoldbench.task.task import Task

_UNEXPLAINED_LINES = 15
"""A statement should have a word for each new line of code beyond these."""
_WHOLE_COMMAND = ""
"""Stands for the tests of a task that is judged by its command's exit status."""


@dataclass(frozen=True)
class Review:
    """What to add to a statement, which tests to leave out, and what is still wrong then."""

    interface: Interface
    left_out: dict[str, tuple[str, ...]]
    """Each such test, with the private names that it reads."""
    flags: tuple[str, ...]

    def applied_to(self, task: Task) -> Task:
        statement = "\n\n".join(filter(None, [task.statement, self.interface.markdown()]))
        return replace(without_tests(task, self.left_out), statement=statement)


def without_tests(task: Task, tests: Container[str]) -> Task:
    """The task with these tests off its lists. They still run, and count for nothing."""
    fail_to_pass = tuple(test for test in task.fail_to_pass if test not in tests)
    pass_to_pass = tuple(test for test in task.pass_to_pass if test not in tests)
    return replace(task, fail_to_pass=fail_to_pass, pass_to_pass=pass_to_pass)


def review(task: Task, candidate: Candidate, errors: str = "") -> Review:
    """`errors` is what the tests report without the fix. It settles whether they need a common name."""
    change = candidate.change
    fix = read_changes(candidate.source_changes, change.before, change.after, with_tests=False)
    tests = read_changes(split_patch(change.tests), change.before, change.after)
    private = private_uses(tests, fix, change, candidate.ecosystem)
    lines = _lines_by_test(task, tests)
    left_out = {test: names for test, own in lines.items() if (names := _read_by(own, private))}
    flags = list(_private_flags(task, private, lines, left_out))
    left_out = {} if flags else left_out
    only_adds_code = not removed_lines(change.tests) and all(file.new.language for file in tests)
    if only_adds_code and task.fail_to_pass and not any(lines[test] for test in task.fail_to_pass):
        flags.append("has weak tests: no test runs the new test code, which only has to compile")

    # A test that is left out must still compile, so its names count and its text does not.
    hidden = {use.name for use in private}
    uses = [Use(name, file) for file in tests for name in file.added_names if name.text not in hidden]
    unjudged = _places(lines, left_out) - _places(lines, lines.keys() - left_out)
    expected = (t.value for f in tests for t in f.added_texts if (f, t.lines.start) not in unjudged)
    texts = exact_texts((text for text in expected if text not in hidden), fix, change.before, task.statement)
    interface = interface_of(NameFinder(uses, fix, change.before, errors), texts, task.statement)
    return Review(interface, left_out, (*flags, *_size_flags(task.statement, interface, fix)))


def _lines_by_test(task: Task, tests: Sequence[ChangedFile]) -> dict[str, Lines]:
    """A test that the fix makes pass, and whose code is not found, may run any of the added lines."""
    finder, everything = TestFinder(tests), {file: set(file.added) for file in tests}
    lines = {test: finder.added_lines(test) or {} for test in task.pass_to_pass}
    for test in task.fail_to_pass or (_WHOLE_COMMAND,):
        found = finder.added_lines(test)
        lines[test] = everything if found is None else found
    return lines


def _read_by(lines: Lines, private: Sequence[PrivateUse]) -> tuple[str, ...]:
    return tuple(sorted({use.name for use in private if use.line in lines.get(use.file, ())}))


def _places(lines: dict[str, Lines], tests: Iterable[str]) -> set[tuple[ChangedFile, int]]:
    return {(file, line) for test in tests for file, own in lines[test].items() for line in own}


def _private_flags(
    task: Task, private: Sequence[PrivateUse], lines: dict[str, Lines], reading: dict[str, tuple[str, ...]]
) -> Iterator[str]:
    failing = task.fail_to_pass or (_WHOLE_COMMAND,)
    # An old test that only failed to compile or import says nothing about the fix.
    judging = [test for test in failing if lines.get(test)] or failing
    if stopping := sorted({use.name for use in private if use.stops_file}):
        yield f"tests private code: the tests cannot run without the fix's own {some(stopping, 5)}"
    elif all(test in reading for test in judging):
        names = sorted({name for test in judging for name in reading[test]})
        yield f"tests private code: every test of the fix reads {some(names, 5)}"


def _size_flags(statement: str, interface: Interface, fix: Sequence[ChangedFile]) -> Iterator[str]:
    words = len(statement.split())
    documented = sum(len(each.doc.split()) for each in interface.declarations) // 2  # much of it is markup
    lines = sum(len({name.line for name in file.added_names}) for file in fix)
    if lines > words + documented + _UNEXPLAINED_LINES:
        yield f"says too little: {plural(words, 'word')} for {lines} new lines of code"
    if len(interface) > MAX_ENTRIES:
        yield f"says too little: the tests need {len(interface)} new names and texts"
