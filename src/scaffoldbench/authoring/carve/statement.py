"""The problem statement of a carved task."""

from collections.abc import Sequence

from scaffoldbench.formatting import plural, some
from scaffoldbench.task.carved.syntax import syntax_of
from scaffoldbench.task.carving import Carving

_NAMED = 200
"""An agent must be able to tell its own failures from these."""


def statement_for(carving: Carving, command: str, failing: Sequence[str], timed: Sequence[str]) -> str:
    """`failing` are the tests that fail even with the code in place. They and `timed` are not counted."""
    count = sum(map(len, carving.functions.values()))
    stubs = sorted({f"`{syntax.stub}`" for path in carving.functions if (syntax := syntax_of(path))})
    files = [
        f"- `{path}`: " + ", ".join(dict.fromkeys(f"`{name.partition('#')[0]}`" for name in names))
        for path, names in carving.functions.items()
    ]
    excused = f" These fail for other reasons, and do not count: {some(failing, _NAMED)}." if failing else ""
    excused += f" These measure time, and do not count: {some(timed, _NAMED)}." if timed else ""
    paragraphs = [
        f"This repository lacks the implementation of {plural(count, 'function')}, about {carving.lines:,} "
        f"lines in all. Each has its signature, any documentation, and {' or '.join(stubs)} in place of "
        "its body. Implement them, so that the repository's tests pass.",
        "\n".join(files),
        "The tests are the specification. Run them with:",
        "\n".join(f"    {line}" for line in command.splitlines()),
        f"They are restored before grading, so changing them has no effect.{excused}",
    ]
    return "\n\n".join(paragraphs)
