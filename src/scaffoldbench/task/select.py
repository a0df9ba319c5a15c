"""Selects tasks from a data set by id, repository, difficulty, slice or random sample."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator

from scaffoldbench.bounds import MAX_DIGITS
from scaffoldbench.config import Config, suggest
from scaffoldbench.errors import InputError
from scaffoldbench.files import MAX_INPUT_BYTES, content_hash, read_text
from scaffoldbench.task.task import Task

STANDARD_INPUT = Path("-")


class Selection(Config):
    """Filters that apply in the order of the fields. Tasks keep the order of their source."""

    ids: tuple[str, ...] = ()
    ids_from: Path | None = None
    """A file of more ids, one a line, as `tasks pick` prints them. `-` is standard input."""
    exclude: tuple[str, ...] = ()
    """Ids to leave out. Those that the source does not have are ignored."""
    exclude_from: Path | None = None
    """A file of more such ids, one a line, with `#` comments, as `tasks check --write-exclusions` writes."""
    repos: tuple[str, ...] = ()
    difficulties: tuple[str, ...] = ()
    slice: str | None = None
    """`start:stop` or `start:stop:step`, as in Python."""
    sample: int | None = Field(default=None, gt=0)
    """How many tasks to draw at random. With the same seed, a larger sample contains every smaller one."""
    seed: int = 0

    @field_validator("slice")
    @classmethod
    def _is_a_slice(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"(-?\d+)?:(-?\d+)?(:(-?[1-9]\d*)?)?", text):
            raise ValueError(f"`{text}` is not a slice. Write start:stop, such as 0:50.")
        if text is not None and re.search(rf"\d{{{MAX_DIGITS + 1}}}", text):
            raise ValueError(f"a number is longer than the limit of {MAX_DIGITS} digits. Correct it.")
        return text

    def with_ids_read(self) -> Self:
        """The same selection, with `ids_from` read into `ids`. A pipe can be read only once."""
        if self.ids_from is None:
            return self
        if not (listed := _ids_in(self.ids_from)):  # or a command that failed would select every task
            name = "Standard input" if self.ids_from == STANDARD_INPUT else self.ids_from
            raise InputError(f"{name} lists no task. Give one id a line, as `tasks pick` prints them.")
        return self.model_copy(update={"ids": tuple(dict.fromkeys((*self.ids, *listed))), "ids_from": None})

    def apply(self, tasks: Sequence[Task], source: str) -> list[Task]:
        filters: list[tuple[str, tuple[str, ...], Callable[[Task], str]]] = [
            ("id", self.with_ids_read().ids, lambda task: task.id),
            ("repository", self.repos, lambda task: task.repo),
            ("difficulty", self.difficulties, lambda task: task.difficulty),
        ]
        excluded = {*self.exclude, *_ids_in(self.exclude_from)}
        chosen = [task for task in tasks if task.id not in excluded]
        for noun, wanted, value_of in filters:
            known = {value_of(task) for task in tasks} - {""}
            for value in wanted:
                if value not in known:
                    raise InputError(
                        f"{source} has no task with the {noun} `{value}`. {suggest(value, known)}"
                    )
            if wanted:
                chosen = [task for task in chosen if value_of(task) in wanted]
        if self.slice:
            chosen = chosen[slice(*(int(part) if part else None for part in self.slice.split(":")))]
        if self.sample:
            # A hash, unlike `random`, draws the same tasks under every Python and in any order of rows.
            drawn = set(
                sorted((t.id for t in chosen), key=lambda i: content_hash(self.seed, i))[: self.sample]
            )
            chosen = [task for task in chosen if task.id in drawn]
        if not chosen:
            raise InputError(f"The selection leaves none of the {len(tasks)} tasks of {source}. Widen it.")
        return chosen


def id_and_comment(line: str) -> tuple[str, str]:
    """The two parts of a line in a file of task ids. Either may be empty."""
    name, *comment = re.split(r"(?:^|\s)#", line, maxsplit=1)
    return name.strip(), "".join(comment).strip()


def _ids_in(path: Path | None) -> list[str]:
    text = _standard_input() if path == STANDARD_INPUT else read_text(path) if path else ""
    return list(filter(None, (id_and_comment(line)[0] for line in text.split("\n"))))


def _standard_input() -> str:
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT_BYTES:
        raise InputError(f"Standard input is over the limit of {MAX_INPUT_BYTES >> 20} MiB. Give only ids.")
    return data.decode("utf-8-sig", errors="replace")
