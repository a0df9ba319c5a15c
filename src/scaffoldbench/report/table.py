"""A table of plain text, and how it is printed in a terminal."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from scaffoldbench.formatting import UNDEFINED, UNKNOWN, printable, some

if TYPE_CHECKING:
    from rich.console import Console

_GAP = 2
_UNLIMITED = 100_000
_MIN_TEXT_WIDTH = 16
_NUMERIC_CELL = re.compile(rf"[-+~<>$\d\s.,%/\[\]()xkMBs]*|{UNDEFINED}|{UNKNOWN}|\d+ of \d+")


class Command(str):
    """A note that is meant to be pasted into a shell, and so is never broken into lines."""

    __slots__ = ()


@dataclass(frozen=True)
class Table:
    """A table with a title and notes, all plain text and never markup. It may have no rows."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of_columns(cls, title: str, columns: Mapping[str, Sequence[str]], notes: Sequence[str] = ()) -> Self:
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)), notes)

    def is_numeric(self, column: int) -> bool:
        """Whether a column has only numbers, which are right-aligned and never wrapped. Never the first."""
        return column > 0 and all(_NUMERIC_CELL.fullmatch(row[column]) for row in self.rows)

    def least_widths(self, screen: int) -> list[int]:
        """The characters that each column needs. Headings and long text may wrap between words."""
        from rich.cells import cell_len

        widths = []
        for index, heading in enumerate(self.columns):
            width = max((cell_len(printable(row[index])) for row in self.rows), default=0)
            if not self.is_numeric(index):
                width = min(width, _MIN_TEXT_WIDTH if index else screen // 3)
            words = (min(cell_len(word), screen // 3) for word in printable(heading).split())
            widths.append(max([width, *words]))
        return widths


def by_arm(notes: Iterable[tuple[str, Iterable[str]]]) -> list[str]:
    """Prefix each note with its arm's name. A note shared by several arms is given once."""
    arms: dict[str, list[str]] = {}
    for arm, own in notes:
        for note in own:
            arms.setdefault(note, []).append(arm)
    return [f"{', '.join(labels)}: {note}" for note, labels in arms.items()]


def harness_check_note(models: Sequence[str]) -> list[str]:
    """The note that results from built-in models say nothing about a real model, if there are any."""
    names = some([f"`{model}`" for model in dict.fromkeys(models)])
    return [f"{names}: these figures check the harness and measure no model."] if models else []


def print_tables(tables: Iterable[Table], console: "Console | None" = None) -> None:
    """Print tables, by default to standard output.

    On a terminal, columns that do not fit continue in a table below. A pipe or a file gets whole lines.
    """
    from rich.console import Console
    from rich.text import Text

    console = console or Console(width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else _UNLIMITED)
    for table in tables:
        if table.title:
            console.print(Text(printable(table.title), "bold"))
        if table.rows:
            widths = table.least_widths(console.width)
            for number, columns in enumerate(_column_groups(table, widths, console.width)):
                console.line(1 if number else 0)
                _print_columns(table, columns, widths, console)
        for note in table.notes:
            console.print(Text(printable(note)), soft_wrap=isinstance(note, Command))
        console.line()


def _column_groups(table: Table, widths: Sequence[int], screen: int) -> list[list[int]]:
    """Split the columns into groups that fit the screen. Each repeats the columns that name a row."""
    first = [row[0] for row in table.rows]
    names = [0] if len(widths) < 3 or (all(first) and len(set(first)) == len(first)) else [0, 1]
    groups = [[*names]]
    for index in range(len(names), len(widths)):
        if groups[-1] != names and sum(widths[i] + _GAP for i in groups[-1]) + widths[index] > screen:
            groups.append([*names])
        groups[-1].append(index)
    return groups


def _print_columns(table: Table, columns: Sequence[int], minimum: Sequence[int], console: "Console") -> None:
    import rich.box
    import rich.table
    from rich.cells import cell_len
    from rich.text import Text

    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    spare = max(0, console.width - sum(minimum[i] for i in columns) - _GAP * (len(columns) - 1))
    wanted = {
        i: max(cell_len(printable(row[i])) for row in [table.columns, *table.rows]) - minimum[i]
        for i in columns
    }
    extra = {}
    # Room goes first to the columns that need little, so that as few as possible wrap.
    for index in sorted(columns, key=wanted.__getitem__):
        extra[index] = min(wanted[index], spare)
        spare -= extra[index]
    for index in columns:
        grid.add_column(
            Text(printable(table.columns[index])),
            justify="right" if table.is_numeric(index) else "left",
            width=minimum[index] + extra[index],
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(row[index])) for index in columns))
    console.print(grid)
