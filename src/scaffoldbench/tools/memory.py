"""The memory tools: `plan` keeps a plan through compaction, and `recall` searches what was removed."""

import re
from collections.abc import Iterator
from itertools import islice

from pydantic import PositiveInt

from scaffoldbench.context.memory import Memory
from scaffoldbench.context.text import one_line
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.protocol import ToolError, Workspace

_STEP = re.compile(r"^[ \t]*(?:[-*+]|\d+[.)])? *\[([ xX])\]", re.MULTILINE)


def plan(workspace: Workspace, text: str, *, max_characters: PositiveInt = 4000) -> Observation:
    """Replace your plan. It stays in view when earlier turns are removed."""
    if len(text) > max_characters:
        raise ToolError(f"The plan has {len(text):,} characters. Shorten it to {max_characters:,}.")
    memory = workspace.once(Memory, Memory)
    (finished_before, _), (finished, steps) = _progress(memory.plan), _progress(text)
    memory.plan = text
    return Observation(
        text=f"Plan saved: {finished} of {steps} steps done." if steps else "Plan saved.",
        kind="plan",
        details={"plan": text, "steps_finished": max(0, finished - finished_before)},
    )


def _progress(text: str) -> tuple[int, int]:
    checkboxes = _STEP.findall(text)
    return sum(checkbox != " " for checkbox in checkboxes), len(checkboxes)


def recall(
    workspace: Workspace,
    query: str = "",
    id: str = "",  # noqa: A002 (the name that the model sees)
    page: PositiveInt = 1,
    *,
    page_characters: PositiveInt = 6000,
    page_matches: PositiveInt = 25,
) -> Observation:
    """Search what was cut from outputs or removed from the conversation, or read an entry by its id."""
    archive = workspace.once(Memory, Memory).archive
    key = id.strip()
    if key and key not in archive:
        raise ToolError(f"Nothing is archived as `{one_line(key, 40)}`. Leave `id` out to list what is.")
    if key and not query.strip():
        text = archive[key].text
        pages = max(1, -(-len(text) // page_characters))
        if page > pages:
            raise ToolError(f"The last page of {key} is {pages}.")
        shown = text[(page - 1) * page_characters : page * page_characters]
        return Observation(text=f"{shown}\n[{key}, page {page} of {pages}]", kind="recall")
    keys = [key] if key else list(reversed(archive))
    if words := query.lower().split():
        lines = (hit for k in keys for hit in _matches(k, archive[k].text, words, page_characters))
    else:
        lines = (f"{k} {archive[k].label}: {one_line(archive[k].text, 100)}" for k in keys)
    found = list(islice(lines, (page - 1) * page_matches, page * page_matches + 1))
    if len(found) > page_matches:
        found[-1] = f"[More on page {page + 1}.]"
    nothing = "No archived line has all of those words." if archive else "Nothing has been archived yet."
    return Observation(text="\n".join(found) or (nothing if page == 1 else "No more."), kind="recall")


def _matches(key: str, text: str, words: list[str], page_characters: int) -> Iterator[str]:
    offset = 0
    for line in text.split("\n"):
        lowered = line.lower()
        if all(word in lowered for word in words):
            column = lowered.index(words[0])
            page = (offset + column) // page_characters + 1
            yield f"{key} page {page}: {one_line(line[max(0, column - 80) :], 200)}"
        offset += len(line) + 1
