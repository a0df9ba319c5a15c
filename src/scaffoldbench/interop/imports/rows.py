"""Reads the rows of an outcome table from delimited text or JSON, and whole JSON documents."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from scaffoldbench.bounds import MAX_DATA_DEPTH, MAX_TABLE_CELLS, check_value, too_many_cells
from scaffoldbench.errors import InputError
from scaffoldbench.files import parse_json, read_text
from scaffoldbench.formatting import encodable

MAX_TABLE_BYTES = 256 << 20
MAX_LINES_ABOVE_HEADER = 50

_SEPARATORS = ",\t;| "
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f]|\x1b\\[[0-9;]*m")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_VALUE_START = re.compile(r"[^\s\ufeff]")
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_COMMENT = re.compile(r"^(#|//).*", re.MULTILINE)

Columns = Mapping[str, Sequence[str]]
"""The accepted headings of each required column, by its meaning."""


@dataclass(frozen=True)
class TableRow:
    """One row of a table, with its file and line (`place`) for error messages."""

    place: str
    cells: Sequence[tuple[str, str | None]]
    """Pairs of normalised heading and text. The text is `None` for nested JSON. A heading may repeat."""
    patch: str | None = None
    """Its `model_patch`, exactly, if it is a JSON row that has one."""
    headings: Sequence[str] = ()
    """As they were written, in a delimited table."""

    def cells_under(self, heading: str) -> list[str]:
        wanted = normalise_heading(heading)
        if (wanted, None) in self.cells:
            raise InputError(f"{self.place}: `{heading}` is an object or a list. Give a single value.")
        return [text or "" for name, text in self.cells if name == wanted]


@lru_cache(maxsize=1024)
def normalise_heading(heading: str) -> str:
    """Normalise a heading, so that `Task ID`, `taskId` and `task_id` are equal."""
    return re.sub(r"[\W_]", "", heading.casefold())


def read_table_text(path: Path) -> str:
    text = read_text(path, limit=MAX_TABLE_BYTES)
    if "\0" in text:
        raise InputError(f"{path}: not text, or UTF-16 with no byte order mark. Save it as CSV in UTF-8.")
    if not text.strip():
        raise InputError(f"{path} is empty. Check the path.")
    return _FENCE.sub("", text)


def json_part(text: str) -> str | None:
    """The text without its comments, or `None` if it is not JSON."""
    uncommented = _COMMENT.sub("", text)
    return uncommented if re.match(r'\s*(\{|\[\s*[]{["\d])', uncommented) else None


def json_values(text: str, path: Path, decoder: json.JSONDecoder | None = None) -> Iterator[tuple[int, Any]]:
    """Each of the values that follow one another in a file, on one line or indented, and its line."""
    decoder = decoder or json.JSONDecoder()
    line, counted, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except (ValueError, RecursionError):
            # For its message. A line that is cut short is named, and not the next one.
            is_lines = end > 0 and text[counted + 1 : counted + 2] != "\n"
            parse_json(
                text[counted:].partition("\n")[0] if is_lines else text[counted:], path, first_line=line
            )
            raise InputError(f"{path}, line {line}: not valid JSON. Correct or remove it.") from None
        check_value(value, f"{path}, line {line}", MAX_DATA_DEPTH)
        yield line, value


def read_json(path: Path) -> Any:
    text = read_table_text(path)
    return parse_document(json_part(text) or text, path)


def parse_document(text: str, path: Path) -> Any:
    data = parse_json(text, path)
    # JSON can contain lone surrogates, which cannot be written as UTF-8.
    return json.loads(encodable(json.dumps(data, ensure_ascii=False))) if _SURROGATE.search(text) else data


def read_table(path: Path, required: Columns) -> Iterator[TableRow]:
    text = read_table_text(path)
    if (source := json_part(text)) is None:
        return _delimited_rows(path, text, required)
    return (json_row(place, item, required) for place, item in _json_items(path, source, required))


def json_row(place: str, item: Any, required: Columns) -> TableRow:
    if not isinstance(item, dict):
        raise InputError(f"{place}: not a JSON object. Give each trial as one.")
    if missing := missing_columns(list(item), required):
        raise InputError(f"{place}: no key for {' nor '.join(missing)}. Add it; `null` means no verdict.")
    if isinstance(usage := item.get("usage"), dict):
        item |= {f"usage_{key}": value for key, value in usage.items()}
    patch = item.get("model_patch", False)
    cells = [(normalise_heading(key), _json_text(value)) for key, value in item.items()]
    return TableRow(place, cells, patch or "" if isinstance(patch, str | None) else None)


def wrapped_rows(data: Any, required: Columns) -> list[Any] | None:
    """The rows of an object that holds them in one list, beside facts about the whole run."""
    if not isinstance(data, dict) or not missing_columns(list(data), required):
        return None
    lists = [
        value
        for value in data.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
        if not missing_columns(list(value[0]), required)
    ]
    return lists[0] if len(lists) == 1 else None


def _clean(cell: str) -> str:
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).strip()
    # Undo the two ways of marking a spreadsheet cell as text.
    kept_as_text = re.fullmatch(r"""="(.*)"|'([-=+@].*)""", text)
    return kept_as_text[1] or kept_as_text[2] or "" if kept_as_text else text


def missing_columns(headings: Sequence[str], required: Columns) -> list[str]:
    present = set(map(normalise_heading, headings))
    return [
        f"the {meaning} ({' or '.join(f'`{name}`' for name in names)})"
        for meaning, names in required.items()
        if present.isdisjoint(map(normalise_heading, names))
    ]


def _json_items(path: Path, text: str, required: Columns) -> Iterator[tuple[str, Any]]:
    for line, value in json_values(text, path):
        if (items := value if isinstance(value, list) else wrapped_rows(value, required)) is None:
            yield f"{path}, line {line}", value
        else:
            yield from ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))


def _json_text(value: Any) -> str | None:
    if isinstance(value, str):
        return _clean(encodable(value))
    if isinstance(value, dict | list):
        return None
    return "" if value is None else json.dumps(value)


def _delimited_rows(path: Path, text: str, required: Columns) -> Iterator[TableRow]:
    lines = text.split("\n")
    start, separator = _find_header(path, lines, required)
    # A cell may hold a whole transcript.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))
    body = io.StringIO("\n".join(lines[start:]), newline="")
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        written = [_clean(cell) for cell in next(reader)]
        while not normalise_heading(written[-1]):
            written.pop()
        headings = [normalise_heading(cell) for cell in written]
        _check_size(path, len(headings), lines[start:], separator)
        while (number := start + reader.line_num + 1) and (raw := next(reader, None)) is not None:
            cells = [_clean(cell) for cell in raw]
            if any(cells[len(headings) :]):
                raise InputError(
                    f"{path}, line {number}: {len(cells)} cells under {len(headings)} headings. "
                    f"Put quotes around a cell that holds {separator!r}."
                )
            if not _is_decoration(cells, headings):
                cells += [""] * (len(headings) - len(cells))
                named = list(zip(headings, cells, strict=False))
                yield TableRow(f"{path}, line {number}", named, headings=written)
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: a quote is out of place ({error}). Correct it.") from error


def _check_size(path: Path, columns: int, lines: Sequence[str], separator: str) -> None:
    """A short row is filled out to the header's width, so a small file can be a huge table."""
    most_rows = MAX_TABLE_CELLS // columns
    rows = filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True))
    if len(lines) > most_rows and next(islice(rows, most_rows, None), None):
        raise too_many_cells(path, f"over {most_rows:,}", columns)


def _find_header(path: Path, lines: Sequence[str], required: Columns) -> tuple[int, str]:
    """Find the first line that names every required column. Return its index and its separator."""
    nearest = len(required) + 1, 0, [""]
    for index, line in enumerate(islice(lines, MAX_LINES_ABOVE_HEADER + 1)):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            missing = missing_columns(cells, required)
            # A title may well mention the columns in a sentence.
            if not missing and (separator != " " or _lines_up(lines[index : index + 2])):
                return index, separator
            if line.strip() and missing:
                nearest = min(nearest, (len(missing), index, missing))
    _, index, missing = nearest
    raise InputError(
        f"{path}: no header names {' nor '.join(missing)}; line {index + 1} is {lines[index][:120]!r}. "
        f"Add or rename a heading, within the first {MAX_LINES_ABOVE_HEADER} lines."
    )


def _lines_up(lines: Sequence[str]) -> bool:
    return len({len(line.split()) for line in lines}) == 1


def _is_decoration(cells: Sequence[str], headings: Sequence[str]) -> bool:
    """Whether a row is blank, a horizontal rule, a comment, or a repeat of the header."""
    filled = [cell for cell in cells if cell]
    if len(filled) == 1 and filled[0].startswith("# "):
        return True
    if all(re.fullmatch(r"[-=:+]{3,}", cell) for cell in filled):
        return True
    return all(normalise_heading(cell) == heading for cell, heading in zip(cells, headings, strict=False))
