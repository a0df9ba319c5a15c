"""The `search_replace` tool, which applies SEARCH/REPLACE blocks that the model writes in its reply."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from scaffoldbench.config import Config
from scaffoldbench.record.messages import Observation, ToolCall
from scaffoldbench.tools import matching
from scaffoldbench.tools.edit import applied, create, edits
from scaffoldbench.tools.fuzzy_apply import apply_block
from scaffoldbench.tools.matching import LineMatch, MatchLevel
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.read import numbered
from scaffoldbench.tools.search_replace_parser import EditBlock, parse_blocks
from scaffoldbench.tools.textfile import TextEdit, load, relative_path, save, split_lines

_SEARCH_TEXT = "The SEARCH text"


class Match(NamedTuple):
    """The change that a block makes, and how closely its SEARCH part matched."""

    change: TextEdit
    step: MatchLevel
    score: float = 1.0


@edits("search_replace")
class SearchReplace(Config):
    """Edit files with SEARCH/REPLACE blocks."""

    last_step: MatchLevel = "similar"
    threshold: float = Field(default=matching.DEFAULT_THRESHOLD, ge=0.6, le=1)

    parameters: ClassVar[dict[str, Any]] = {
        "type": "object",
        "properties": {name: {"type": "string"} for name in ("path", "search", "replace")},
    }

    def find_calls(self, name: str, text: str) -> list[ToolCall]:
        return [
            ToolCall(
                id=None,
                name=name,
                arguments={"path": block.path, "search": block.search, "replace": block.replace},
                malformed=block.malformed,
            )
            for block in parse_blocks(text)
        ]

    def run(self, arguments: Mapping[str, Any], workspace: Workspace) -> Observation:
        block = EditBlock(**arguments)
        if not block.search.strip():
            return create(workspace, block.path, block.replace)
        if block.search == block.replace:
            raise ToolError("SEARCH and REPLACE are the same, so nothing was changed.", outcome="no_change")
        path = relative_path(workspace, block.path)
        file = load(workspace, path)
        change, step, score = self.match(file.text, block._replace(path=path))
        save(workspace, path, file.edited([change]))
        line = matching.line_at(file.text, change.start) + 1
        text = f"Edited {path} at line {line}."
        if step == "exact":
            return applied(text, path, match=step, score=score, line=line)
        result = numbered(split_lines(change.text), line) or "[none]"
        return applied(
            f"{text} The match was not exact. The lines now read:\n{result}",
            path,
            match=step,
            score=round(score, 4),
            line=line,
            replaced=file.text[change.start : change.end],
            written=change.text,
        )

    def match(self, text: str, block: EditBlock) -> Match:
        """The change that a block makes to `text`, or a `ToolError` that says why it makes none."""
        if text.endswith("\n"):
            return self._match(text, block)
        # Every line of a block ends in a newline. This file has no final newline, so keep it that way.
        found = self._match(text + "\n", block)
        start, end, new = found.change
        if end > len(text):
            start, end, new = start if new else max(start - 1, 0), len(text), new.removesuffix("\n")
        return found._replace(change=TextEdit(start, end, new))

    def _match(self, text: str, block: EditBlock) -> Match:
        starts = matching.occurrences(text, block.search)
        if len(starts) > 1:
            matching.raise_ambiguous(_SEARCH_TEXT, block.path, [matching.line_at(text, at) for at in starts])
        lines = split_lines(text)
        if starts:
            start, end = starts[0], starts[0] + len(block.search)
            unquoted = text[text.rfind("\n", 0, start) + 1 : start]
            if not unquoted:
                return Match(TextEdit(start, end, block.replace), "exact")
            if unquoted.strip() and split_lines(block.search)[0].strip():
                # Deleting the end of a line must not join what is left of it to the next.
                return Match(TextEdit(start, end, block.replace or "\n"), "exact")
            # The match starts inside a line's whitespace, so the replacement must be reindented too.
            first, last = end - len(block.search.lstrip()), start + len(block.search.rstrip())
            places = [LineMatch(matching.line_at(text, first), matching.line_at(text, last) + 1)]
        else:
            places = matching.whitespace_matches(lines, block.search)
        step: MatchLevel = "whitespace" if places else "similar"
        places = places or matching.fuzzy_matches(lines, block.search)
        if not places or self.last_step not in (step, "similar") or places[0].score < self.threshold:
            matching.raise_not_found(_SEARCH_TEXT, block.path, lines, places)
        best_starts = [
            place.start for place in places if place.score >= places[0].score - matching.AMBIGUITY_MARGIN
        ]
        if len(best_starts) > 1:
            matching.raise_ambiguous(_SEARCH_TEXT, block.path, sorted(best_starts))
        change = _change_at(lines, places[0], block)
        if change is None or change.text == text[change.start : change.end]:
            matching.raise_not_found(_SEARCH_TEXT, block.path, lines, places)
        return Match(change, step, places[0].score)


def _change_at(lines: list[str], place: LineMatch, block: EditBlock) -> TextEdit | None:
    search = split_lines(block.search)
    start, end, _ = place
    # Matching ignores blank lines, so extend the range over those that the block quotes at its ends.
    for quoted in search:
        if quoted.strip() or not start or lines[start - 1].strip():
            break
        start -= 1
    for quoted in reversed(search):
        if quoted.strip() or end == len(lines) or lines[end].strip():
            break
        end += 1
    new = apply_block(lines[start:end], search, split_lines(block.replace))
    offset = sum(map(len, lines[:start]))
    return None if new is None else TextEdit(offset, offset + sum(map(len, lines[start:end])), "".join(new))
