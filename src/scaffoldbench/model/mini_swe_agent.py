"""Reads mini-swe-agent's trajectories, of version 1 (commands in fenced text) and 2 (tool calls)."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaffoldbench.errors import InputError
from scaffoldbench.files import parse_json, read_text
from scaffoldbench.model.prices import price
from scaffoldbench.model.wire import Json, parse_call
from scaffoldbench.record.messages import Block, Message, Text, Thinking, ToolCall, ToolResult
from scaffoldbench.record.tokens import message_tokens, text_tokens
from scaffoldbench.record.usage import Bill, Usage, read_usages

MAX_TRAJECTORY_BYTES = 256 << 20

_FENCED_COMMAND = re.compile(r"```bash\s*\n(.*?)\n```", re.DOTALL)
_EXIT_CODE = re.compile(r"<returncode>(-?\d+)</returncode>")


@dataclass(frozen=True)
class Trajectory:
    """One mini-swe-agent trajectory, converted to this package's messages."""

    task_id: str
    model: str
    system: str
    messages: tuple[Message, ...]
    """A command written in a reply's text stays there, and is also a `bash` call with no id."""
    bills: tuple[Bill, ...]
    """One for each assistant message."""
    submission: str
    exit_status: str


def is_trajectory(data: object) -> bool:
    if not isinstance(data, dict) or "messages" not in data:
        return False
    return str(data.get("trajectory_format")).startswith("mini-swe-agent") or "info" in data


def read_trajectory(path: Path) -> Trajectory:
    data = parse_json(read_text(path, limit=MAX_TRAJECTORY_BYTES), path)
    if not is_trajectory(data):
        raise InputError(f"{path} is not a mini-swe-agent trajectory. Name a .traj.json file that it wrote.")
    place = "`info`"
    try:
        # JSON can hold an unpaired surrogate, which cannot be written to a trace.
        data = json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
        info = data.get("info") or {}
        reader = _Reader(str(((info.get("config") or {}).get("model") or {}).get("model_name") or ""))
        place = "`messages`"
        for number, entry in enumerate(data["messages"], 1):
            place = f"message {number}"
            reader.add(entry)
        place = "`usage`"
        bills = reader.bills()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {str(error).splitlines()[0]}"
        raise InputError(
            f"{path}, {place}: not as mini-swe-agent writes it ({cause}). Copy it again."
        ) from error
    return Trajectory(
        task_id=str(data.get("instance_id") or re.sub(r"(\.traj)?\.json(\.gz)?$", "", path.name)),
        model=reader.model,
        system="\n\n".join(reader.system),
        messages=tuple(reader.messages),
        bills=tuple(bills),
        submission=str(info.get("submission") or ""),
        exit_status=str(info.get("exit_status") or ""),
    )


class _Reader:
    def __init__(self, model: str) -> None:
        self.model = model
        self.system: list[str] = []
        self.messages: list[Message] = []
        self._extras: dict[int, Json] = {}
        """Of each reply, by its index in `messages`."""
        self._unanswered: list[ToolCall] = []
        self._call_ids: set[str] = set()

    def add(self, entry: Json) -> None:
        extra, role = entry.get("extra") or {}, entry.get("role")
        if role == "system":
            self.system.append(_text(entry["content"]))
        elif role == "assistant":
            self._add_reply(entry, extra)
        elif entry.get("object") == "response":
            self._add_reply(_as_chat_message(entry), {"response": entry, **extra})
        elif entry.get("type") == "function_call_output":
            self._add_result(_text(entry["output"]))
        elif role in ("user", "tool"):
            if isinstance(extra.get("response"), dict):  # a reply that mini-swe-agent could not parse
                self._add_reply({"content": extra.get("model_response")}, {**extra, "actions": []})
            self._add_result(_text(entry["content"]))
        elif role != "exit":
            raise ValueError(f"unknown role {role!r}")

    def _add_reply(self, entry: Json, extra: Json) -> None:
        text = _text(entry.get("content"))
        self._unanswered = list(self._calls(entry, extra, text))
        blocks: list[Block] = [Text(text=text)] if text else []
        if thought := entry.get("reasoning_content"):
            blocks.insert(0, Thinking(text=thought))
        reply = Message(role="assistant", blocks=(*blocks, *self._unanswered))
        self._extras[len(self.messages)] = extra
        self.messages.append(reply)

    def _calls(self, entry: Json, extra: Json, text: str) -> Iterator[ToolCall]:
        if entry.get("tool_calls"):
            for call in entry["tool_calls"]:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                yield parse_call(call.get("id"), name, arguments, taken=self._call_ids, cut=False)
            return
        if "actions" in extra:
            commands = [action["command"] for action in extra["actions"]]
        else:  # version 1 runs nothing unless there is exactly one command
            commands = [found.strip() for found in _FENCED_COMMAND.findall(text)]
            commands = commands if len(commands) == 1 else []
        yield from (ToolCall(id=None, name="bash", arguments={"command": command}) for command in commands)

    def _add_result(self, text: str) -> None:
        block: Block = Text(text=text)
        if self._unanswered:
            call, exit_code = self._unanswered.pop(0), _EXIT_CODE.search(text)
            details = {"exit_code": int(exit_code[1])} if exit_code else {}
            failed = bool(details.get("exit_code"))
            block = ToolResult(
                call_id=call.id, tool=call.name, text=text, kind="command", is_error=failed, details=details
            )
        earlier = self.messages.pop().blocks if self.messages and self.messages[-1].role == "user" else ()
        self.messages.append(Message(role="user", blocks=(*earlier, block)))

    def bills(self) -> list[Bill]:
        usages = read_usages([_reported_usage(extra) for extra in self._extras.values()])
        return [self._bill(index, usage) for index, usage in zip(self._extras, usages, strict=True)]

    def _bill(self, index: int, usage: Usage) -> Bill:
        extra, estimated = self._extras[index], not usage.prompt
        if estimated:
            prompt = sum(map(text_tokens, self.system)) + sum(map(message_tokens, self.messages[:index]))
            usage = Usage(input=prompt, output=message_tokens(self.messages[index]))
        # mini-swe-agent records a cost of 0 for a model whose price it does not know.
        cost = extra.get("cost") or _reported_usage(extra).get("cost")
        if not (isinstance(cost, int | float) and 0 < cost < math.inf):
            cost = price(self.model, usage)
        return Bill(usage=usage, cost_usd=cost, estimated=estimated)


def _reported_usage(extra: Json) -> Json:
    response = extra.get("response")
    return (response.get("usage") if isinstance(response, dict) else None) or {}


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if "text" in part)


def _as_chat_message(response: Json) -> Json:
    items = response["output"]
    return {
        "content": [part for item in items if item["type"] == "message" for part in item["content"]],
        "tool_calls": [{"id": i["call_id"], "function": i} for i in items if i["type"] == "function_call"],
    }
