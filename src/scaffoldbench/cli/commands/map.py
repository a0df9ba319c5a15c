"""The `map` command: prints the repo map of a folder."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from scaffoldbench.errors import InputError

MAX_ISSUE_BYTES = 4 << 20


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The repository.")],
    issue: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A problem statement to rank the files by.")
    ] = None,
    tokens: Annotated[int, typer.Option(min=1, metavar="N", help="The map's token budget.")] = 4096,
    max_files: Annotated[int, typer.Option(min=1, metavar="N", help="The most files to list.")] = 50,
    ranking: Annotated[
        str, typer.Option(metavar="NAME", help="How to rank files: blended or graph.")
    ] = "blended",
    tests: Annotated[bool, typer.Option("--tests", help="Map test files too.")] = False,
) -> None:
    """Print the repo map that the `repomap` scaffold would show."""
    gc.disable()  # a map makes many objects and no cycles, and the process ends with it
    from scaffoldbench.config import validate
    from scaffoldbench.files import read_text
    from scaffoldbench.navigation.languages import LANGUAGES
    from scaffoldbench.navigation.repomap import MapSettings, build_map
    from scaffoldbench.navigation.sources import FolderSources

    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder. Give the repository's folder.")
    options = {"tokens": tokens, "max_files": max_files, "ranking": ranking, "tests": tests}
    settings = validate(MapSettings, options, "map")
    statement = read_text(issue, limit=MAX_ISSUE_BYTES) if issue else ""
    if issue and not statement.strip():
        raise InputError(f"{issue}: the file is empty. Put the statement in it, or leave out --issue.")
    if text := build_map(FolderSources(folder), statement, settings):
        sys.stdout.buffer.write(text.encode())
    else:
        suffixes = ", ".join(f".{suffix}" for suffix in LANGUAGES)
        print(
            f"Nothing to map: {folder} has no definition that fits --tokens in any source file ({suffixes}).",
            file=sys.stderr,
        )
