"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
Ids = Annotated[str | None, typer.Option("--ids", metavar="A,B", help="Only the tasks with these ids.")]
RunnerName = Annotated[
    str | None, typer.Option("--runner", metavar="NAME|FILE", help="Where to run: a file in runners/.")
]
Workers = Annotated[int | None, typer.Option("--workers", metavar="N", min=1, help="How many run at once.")]


def split(text: str | None) -> list[str]:
    """The items of a comma-separated option."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]
