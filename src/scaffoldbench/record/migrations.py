"""Reading what earlier releases stored. Each function returns today's form of the data."""

from typing import Any

from scaffoldbench.files import content_hash

# Format 1 identified a built-in tool by a hash of the engine's source, in the key that a user's tool has too.
_FORMAT_1_TOOL_HASHES = frozenset(
    {
        *("39d14b8f95f8ffe2", "4469f1a29d430954", "773f80412e98003d", "991f10bfaf132c44", "ceed3fbd8a56ffba"),
        *("d03c2db17106815e", "e7b7aa068e233cf1", "f70fb5f4d58f6d5c", "fd98037a0e44d4c2"),
    }
)
_FORMAT_1_NO_INSTRUCTIONS = content_hash([])


def upgraded_arm_content(content: dict[str, Any]) -> dict[str, Any]:
    """An arm's `content`, with format 1's hashes of the engine's source replaced by `behaviour`."""
    scaffold, compaction = content.get("scaffold"), content.get("compaction")
    if "behaviour" in content or not (isinstance(scaffold, dict) and isinstance(compaction, dict)):
        return content
    upgraded = {key: value for key, value in scaffold.items() if key != "features"}
    if tools := scaffold.get("tools"):
        upgraded["tools"] = [
            _without_source(tool) if tool.get("source") in _FORMAT_1_TOOL_HASHES else tool for tool in tools
        ]
    if files := _feature_files(scaffold):
        upgraded["files"] = files
    if ":" not in compaction.get("name", ""):
        compaction = _without_source(compaction)
    return {**content, "scaffold": upgraded, "compaction": compaction, "behaviour": {"loop": 1}}


def _feature_files(scaffold: dict[str, Any]) -> dict[str, Any]:
    """Format 1 listed a pair for each feature, in this order: its source's hash, and what it had read."""
    keys: list[str] = []
    for table in ("delimit_output", "instructions", "hooks", "rules", "skills", "repomap", "mcp"):
        if table in scaffold:
            is_named = table in ("hooks", "rules", "mcp")
            keys += [f"{table}.{name}" for name in scaffold[table]] if is_named else [table]
    return {
        key: read
        for key, (_, read) in zip(keys, scaffold.get("features", ()), strict=False)
        if key.partition(".")[0] not in ("rules", "repomap") and read not in (None, _FORMAT_1_NO_INSTRUCTIONS)
    }


def _without_source(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != "source"}
