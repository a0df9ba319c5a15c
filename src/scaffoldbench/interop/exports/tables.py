"""Exports a run as CSV or parquet, with one row per trial."""

import csv
import io
import re

from scaffoldbench.interop.dataframe import trial_frame
from scaffoldbench.record.folder import Run

# Where a spreadsheet could take a cell to begin: some split on semicolons or tabs, whatever the quoting.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "]*[=+\-@＝＋－＠])|^(?=[\t\r\n])""")  # noqa: RUF001
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def as_csv(run: Run) -> bytes:
    frame = trial_frame(run)
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, frame.columns))
    writer.writerows(map(_cell, row) for row in rows)
    # Excel reads UTF-8 only after a byte order mark.
    return text.getvalue().encode("utf-8-sig")


def as_parquet(run: Run) -> bytes:
    return trial_frame(run).to_parquet(index=False)


def _cell(value: object) -> object:
    """Guard against CSV injection: a leading apostrophe stops a spreadsheet running text as a formula."""
    if not isinstance(value, str):
        return value
    return _FORMULA.sub("'", _CONTROL.sub("\N{REPLACEMENT CHARACTER}", value))
