"""Lines up the steps of two trials by their actions, and finds where they part."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Self

from scaffoldbench.record.events import PrefixStored
from scaffoldbench.record.trace import common_prefix
from scaffoldbench.report.pages.trajectory import STEPS_PER_PAGE, Step, TrajectoryView

_MAX_MATCHED_PAIRS = 500 * 500
"""Matching takes more than quadratic time, so beyond this the steps are paired in order."""


@dataclass(frozen=True)
class Row:
    """A step of each trial, or of only one."""

    steps: tuple[Step | None, Step | None]
    same_action: bool
    same_input: bool
    """Whether the two agents were then shown the same: the task, or the tools' output."""


@dataclass(frozen=True)
class Alignment:
    """Two trials' steps, in rows."""

    rows: list[Row]
    shared: int
    """How many rows at the start have the same actions."""
    prompts_differ: list[str]
    """The parts of the first request that differ."""

    @classmethod
    def of(cls, one: TrajectoryView, other: TrajectoryView) -> Self:
        actions = one.actions, other.actions
        shared = common_prefix(*actions)
        pairs: list[tuple[int | None, int | None]] = [(index, index) for index in range(shared)]
        left, right = (each[shared:] for each in actions)
        blocks = [(0, len(left), 0, len(right))]
        if len(left) * len(right) <= _MAX_MATCHED_PAIRS:
            blocks = [code[1:] for code in SequenceMatcher(None, left, right, autojunk=False).get_opcodes()]
        for block in blocks:
            left_from, left_to, right_from, right_to = (shared + index for index in block)
            pairs += zip_longest(range(left_from, left_to), range(right_from, right_to))
        return cls([_row(one, other, *pair) for pair in pairs], shared, _prompts_differ(one, other))

    @property
    def parting(self) -> Step | None:
        """The first step that differs. `None` if none does, or if a trial has no trace."""
        if self.shared == len(self.rows) or not self.has_both:
            return None
        steps = [step for row in self.rows[self.shared :] for step in row.steps if step]
        return steps[0]

    @property
    def has_both(self) -> bool:
        return all(any(row.steps[side] for row in self.rows) for side in (0, 1))

    @property
    def pages(self) -> int:
        return max(1, -(-len(self.rows) // STEPS_PER_PAGE))

    @property
    def opening_page(self) -> int:
        return self.shared // STEPS_PER_PAGE + 1 if self.parting else 1

    def page(self, number: int) -> tuple[list[Row], list[Row]]:
        """Its rows of the shared start, and the others."""
        start, end = (number - 1) * STEPS_PER_PAGE, number * STEPS_PER_PAGE
        return self.rows[start : min(end, self.shared)], self.rows[max(start, self.shared) : end]


def _row(one: TrajectoryView, other: TrajectoryView, left: int | None, right: int | None) -> Row:
    steps = None if left is None else one.steps[left], None if right is None else other.steps[right]
    if left is None or right is None:
        return Row(steps, False, False)
    same_input = one.inputs_of(one.steps[left]) == other.inputs_of(other.steps[right])
    return Row(steps, one.actions[left] == other.actions[right], same_input)


def _prompts_differ(one: TrajectoryView, other: TrajectoryView) -> list[str]:
    ours, theirs = one.trace.all(PrefixStored), other.trace.all(PrefixStored)
    if not (ours and theirs):
        return []
    parts = {
        "system prompts": ours[0].system != theirs[0].system,
        "tools": ours[0].tools != theirs[0].tools,
        "opening messages": one.inputs_of(one.steps[0]) != other.inputs_of(other.steps[0]),
    }
    return [part for part, differs in parts.items() if differs]
