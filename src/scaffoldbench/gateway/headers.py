"""An agent's HTTP headers: which go to the provider, and what they say about whose call it is."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

# Not an account, a project or a route: those are the user's to choose.
_FORWARDED = re.compile(
    r"anthropic-(version|beta)|openai-beta|user-agent|x-app|originator|(session|thread)-id"
    r"|x-(claude|codex)-[\w-]+|x-openai-(subagent|internal-codex-[\w-]+)"
)
_SENDABLE = re.compile(r"[!-~]([ -~]{0,8190}[!-~])?")


class Caller(NamedTuple):
    """Whose call it is, by the agent's own account."""

    subagent: str = ""
    """Empty for the main agent."""
    is_compaction: bool = False


def forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if name.isascii() and _FORWARDED.fullmatch(name) and _SENDABLE.fullmatch(value)
    }


def caller(headers: Mapping[str, str]) -> Caller | None:
    """Claude Code and Codex say. For any other agent this is `None`."""
    if kind := headers.get("x-claude-code-request-class"):
        other = "" if kind in ("main", "compaction") else kind
        return Caller(headers.get("x-claude-code-agent-id", other), kind == "compaction")
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        turn = json.loads(headers["x-codex-turn-metadata"])
        subagent = str(turn["thread_id"]) if "x-openai-subagent" in headers else ""
        return Caller(subagent, turn["request_kind"] == "compaction")
    return None
