import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from scaffoldbench.formatting import dollars
from scaffoldbench.report.table import Table, by_arm, print_tables


def shown(table, width=80):
    screen = io.StringIO()
    print_tables([table], Console(file=screen, width=width))
    return screen.getvalue()


def test_markup_and_escapes_stay_text():
    hostile = "[red]x[/] :smile: \x1b[2J"
    text = shown(Table(hostile, [hostile], [[hostile]], [hostile]), width=200)
    assert "\x1b" not in text
    assert text.count(r"[red]x[/] :smile: \x1b[2J") == 4


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=15), st.integers(1, 120))
def test_a_wide_table_continues_below_with_every_figure_whole(numbers, label_length):
    figures = [f"{number:,}" for number in numbers]
    table = Table("", ["arm", *["cache read"] * len(figures)], [["x" * label_length, *figures]])
    text = shown(table)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert [word for word in text.split() if word[0].isdigit()] == figures


def test_a_note_that_holds_for_several_arms_is_given_once():
    assert by_arm([("a", ["x", "y"]), ("b", []), ("c", ["x"])]) == ["a, c: x", "a: y"]


@pytest.mark.parametrize(
    ("amount", "text"),
    [(None, "unknown"), (0, "$0.00"), (1e-7, "<$0.0001"), (0.0123, "$0.0123"), (-1234.5, "-$1,234.50")],
)
def test_money_is_never_rounded_to_nothing(amount, text):
    assert dollars(amount) == text


def test_each_piece_of_a_split_table_says_whose_row_it_is():
    rows = [["bash", "grep", *["1,000,000"] * 9], ["", "sed", *["2,000,000"] * 9]]
    lines = shown(Table("", ["arm", "command", *["tokens"] * 9], rows)).splitlines()
    assert [line.split()[0] for line in lines if "2,000,000" in line] == ["sed", "sed"]


def test_a_pipe_gets_each_row_and_note_on_one_line(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    row, note = ["arm " * 30 + "end", *["1,000,000"] * 20], "word " * 40 + "end"
    print_tables([Table("", ["arm", *["cache read"] * 20], [row], [note])])
    assert capsys.readouterr().out.splitlines()[2:4] == ["  ".join([row[0], *[" 1,000,000"] * 20]), note]
