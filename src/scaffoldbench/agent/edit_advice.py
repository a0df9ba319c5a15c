"""Recognising a call to an edit tool that the scaffold lacks, and saying how to edit instead."""

from collections.abc import Iterable, Sequence

from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.context.actions import guess_kind
from scaffoldbench.record.messages import ToolCall
from scaffoldbench.tools.builtin import BUILTIN_TOOLS, READ_ONLY_TOOLS
from scaffoldbench.tools.search_replace_parser import EditBlock
from scaffoldbench.user_code import import_object

_EXAMPLE = EditBlock("path/to/file", "the lines to replace\n", "the lines to put in their place\n")


def is_edit(call: ToolCall) -> bool:
    """Whether its arguments are those of an edit, or it names a built-in tool that edits."""
    if call.name in BUILTIN_TOOLS.keys() - READ_ONLY_TOOLS:
        return hasattr(import_object(BUILTIN_TOOLS[call.name]), "edit_format")
    return guess_kind(call)[0] == "edit"


def editors_among(tool_defs: Iterable[ToolDef]) -> list[ToolDef]:
    """The tools that edit, with those that can only make a new file last."""
    editors = (tool_def for tool_def in tool_defs if tool_def.edit_format)
    return sorted(editors, key=lambda editor: editor.edit_format == "create")


def how_to_edit(tool_defs: Sequence[ToolDef]) -> str:
    if editors := editors_among(tool_defs):
        return "\n".join(map(_how_to_use, editors))
    writers = [f"`{tool_def.spec.name}`" for tool_def in tool_defs if not tool_def.read_only]
    return f"To change a file, use {' or '.join(writers)}." if writers else "Your tools can only read."


def _how_to_use(editor: ToolDef) -> str:
    if editor.builtin == "search_replace":
        return f"To edit a file, write a SEARCH/REPLACE block in your reply, and call no tool:\n{_EXAMPLE}"
    if editor.is_text_tool:
        return "To edit a file, write the edit in your reply, in the form that the system prompt gives."
    purpose = "make a new file" if editor.edit_format == "create" else "edit a file"
    arguments = ", ".join(editor.spec.parameters.get("required", ()))
    return f"To {purpose}, call `{editor.spec.name}`{f' with {arguments}' if arguments else ''}."
