"""Progress lines of the commands that have no display of their own."""

import sys

from scaffoldbench.formatting import printable


def progress(line: str) -> None:
    """In one write, since several threads may report at once."""
    sys.stderr.write(f"{printable(line)}\n")
