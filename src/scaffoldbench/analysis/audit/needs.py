"""Tells whether the agent went on to use a piece of text, which therefore cannot be cut for nothing."""

import posixpath
import re
import string
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import compress, repeat
from operator import contains

from scaffoldbench.analysis.audit.trial import AgentAction, TrialAudit, block_text
from scaffoldbench.record.messages import Block, ToolCall

NEXT_TURNS = 10

_MIN_NAME_CHARS = 4
_NAME_CHARACTER = re.compile(r"\w")
_SEPARATORS = string.punctuation.replace("_", "").encode()
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


class Needs:
    """Text was needed if a later action uses a name from it that nothing else had shown the agent."""

    def __init__(self, trial: TrialAudit) -> None:
        self._trial = trial
        self._steps = [action.step for action in trial.main_actions]
        self._names: dict[int, set[bytes]] = {}

    def needed_cut(self, action: AgentAction, start: int, end: int) -> bool:
        """Whether one of the next few turns needed these characters of an action's result."""
        text = action.result.text
        names, kept = _names(text[start:end]), f"{text[:start]} {text[end:]}"
        first, last = (bisect_right(self._steps, action.step + turns) for turns in (0, NEXT_TURNS))
        for later in self._trial.main_actions[first:last]:
            if id(later) not in self._names:
                self._names[id(later)] = _names(block_text(later.call))
            used = names & self._names[id(later)]
            long_enough = (name.decode(errors="replace") for name in used if len(name) >= _MIN_NAME_CHARS)
            lost = (name for name in long_enough if _find(kept, name) < 0)
            if any(self._is_only_source(action.result, name, later) for name in lost):
                return True
            names -= used
        return False

    def led_to(self, block: Block, path: str) -> AgentAction | None:
        """The first action that names a file, if only this block had named the file before."""
        name = posixpath.basename(path)
        text, starts = self._calls
        if (found := _find(text, name)) < 0:
            return None
        action = self._trial.main_actions[bisect_right(starts, found) - 1]
        return action if self._is_only_source(block, name, action) else None

    def _is_only_source(self, block: Block, name: str, user: AgentAction) -> bool:
        steps, blocks, texts = self._shown
        count = bisect_left(steps, user.step)
        candidates = compress(range(count), map(contains, texts, repeat(name)))
        return all(blocks[at] is block or _find(texts[at], name) < 0 for at in candidates)

    @cached_property
    def _shown(self) -> tuple[list[int], list[Block], list[str]]:
        """The system prompt, the user's turns, the calls and the results: their steps, blocks and texts."""
        blocks: list[Block] = [*self._trial.main.exchanges[0].request.system]
        steps, step = [0] * len(blocks), 0
        for message in self._trial.trace.history():
            step += message.role == "assistant"
            for block in message.blocks:
                # What the agent says is no source: it may only repeat what it has just read.
                if message.role == "user" or type(block) is ToolCall:
                    blocks.append(block)
                    steps.append(step)
        return steps, blocks, list(map(block_text, blocks))

    @cached_property
    def _calls(self) -> tuple[str, list[int]]:
        texts, starts = [block_text(action.call) for action in self._trial.main_actions], [0]
        for text in texts:
            starts.append(starts[-1] + len(text) + 1)
        return "\n".join(texts), starts


def _find(text: str, name: str) -> int:
    """As `str.find`, but not inside a longer name: `test_io.py` does not name `io.py`."""
    at = text.find(name)  # a regular expression for each name is far slower
    while at >= 0 and _NAME_CHARACTER.search(text[at - 1 : at] + text[at + len(name) : at + len(name) + 1]):
        at = text.find(name, at + 1)
    return at


def _names(text: str) -> set[bytes]:
    return set(text.encode(errors="replace").translate(_TO_SPACES).split())
