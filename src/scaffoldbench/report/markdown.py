"""Formats tables as Markdown, in which all text stays text."""

import re
from collections.abc import Iterable

from scaffoldbench.formatting import printable
from scaffoldbench.report.table import Command, Table


def to_markdown(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        blocks.append(table.title and f"### {escape(table.title)}")
        if table.rows:
            rule = ["--:" if table.is_numeric(index) else "---" for index in range(len(table.columns))]
            header, *body = ([escape(cell) for cell in row] for row in [table.columns, *table.rows])
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body]))
        blocks.append("\n".join(map(_note, table.notes)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _note(note: str) -> str:
    if not isinstance(note, Command):
        return f"- {escape(note)}"
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", note)), default=0))
    return f"\n{fence}\n{printable(note)}\n{fence}\n"


def escape(text: str) -> str:
    """Escape text for Markdown. An underscore inside a word is not markup, so it is left as it is."""
    line = printable(text).replace("\n", " ").replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$#@]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])|^[-+>]", r"\\\g<0>", line)
