"""The schema of a structured summary, and an extractive summary for when no model can write one."""

import json
from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import Field, ValidationError

from scaffoldbench.config import Config
from scaffoldbench.context.actions import action_info
from scaffoldbench.context.extracts import exact_strings
from scaffoldbench.context.text import describe_call, one_line
from scaffoldbench.context.turns import actions, failed
from scaffoldbench.record.messages import Message, ToolCall, ToolResult
from scaffoldbench.record.tokens import text_tokens


class Notes(Config):
    """A structured summary of earlier turns. The fields' descriptions are sent to the summariser."""

    goal: str = Field(default="", description="what the task asks for, in a sentence or two")
    done: list[str] = Field(default=[], description="finished steps, with what they showed")
    in_progress: list[str] = Field(default=[], description="what was under way")
    not_started: list[str] = Field(default=[], description="what remains")
    decisions: list[str] = Field(default=[], description="choices made that still hold")
    ruled_out: list[str] = Field(default=[], description="what was tried and did not work")
    files_changed: list[str] = Field(default=[], description="each path, with what changed in it")
    exact_strings: list[str] = Field(
        default=[], description="errors, paths, test ids and recall ids, verbatim"
    )
    open_questions: list[str] = Field(default=[], description="what is still unknown")

    @classmethod
    def template(cls) -> str:
        fields = cls.model_fields.items()
        shape = {name: f.description if f.annotation is str else [f.description] for name, f in fields}
        return json.dumps(shape, indent=1)

    @classmethod
    def parse(cls, answer: str) -> Self | None:
        """Parse the JSON object in a model's answer. `None` if it is empty or does not match the schema."""
        try:
            notes = cls.model_validate_json(answer[answer.find("{") : answer.rfind("}") + 1])
        except ValidationError:
            return None
        return notes if notes.render() else None

    def render(self) -> str:
        sections = []
        for name, value in self:
            if value:
                body = f" {value}" if isinstance(value, str) else "".join(f"\n- {item}" for item in value)
                sections.append(f"{name.replace('_', ' ').capitalize()}:{body}")
        return "\n".join(sections)

    def extended(self, messages: Sequence[Message], tokens: int) -> Self:
        """Add facts extracted from `messages`, keeping the newest that fit in about `tokens`."""
        done: list[str] = []
        changed: list[str] = []
        strings: list[str] = []
        for call, result in actions(messages):
            done.append(describe_action(call, result))
            if (what := action_info(call, result)).kind == "edit" and not result.is_error:
                changed += what.paths
            strings += reversed(exact_strings(result.text)[:8])
        remarks = [one_line(m.text, 300) for m in messages if m.role == "assistant" and m.text.strip()]
        return self.model_copy(
            update={
                "done": _newest([*self.done, *done], 0.35 * tokens),
                "in_progress": _newest(remarks[-1:] or self.in_progress, 0.15 * tokens),
                "files_changed": _newest([*self.files_changed, *changed], 0.15 * tokens),
                "exact_strings": _newest([*self.exact_strings, *strings], 0.25 * tokens),
            }
        )


def describe_action(call: ToolCall | None, result: ToolResult) -> str:
    action = describe_call(call) if call else f"{result.tool}: {result.path or ''}"
    return f"{action} ({'failed' if failed(result) else 'ok'})"


def _newest(items: Iterable[str], tokens: float) -> list[str]:
    kept = []
    for item in dict.fromkeys(reversed(list(items))):
        tokens -= text_tokens(item) + 1
        if tokens < 0:
            break
        kept.append(item)
    return kept[::-1]
