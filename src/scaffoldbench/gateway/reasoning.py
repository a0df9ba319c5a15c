"""Keeps a model's thinking between translated calls, since the agent's protocol has no place for it."""

import json
from collections.abc import Hashable, Iterator

from scaffoldbench.context.turns import with_blocks, with_messages
from scaffoldbench.record.messages import Block, Message, ProviderBlock, Reply, Request, Thinking


def fingerprint(message: Message) -> Hashable:
    """The same for a message and for what an agent sends back of it, which may lack thinking or spaces."""
    if message.role == "assistant":
        return message.role, tuple(call.id for call in message.calls) or message.text.strip()
    return message.role, message.text, *((result.call_id, result.text) for result in message.results)


class Reasoning:
    """Thinking goes back only after the same prompt that it followed, or its signature would be invalid."""

    def __init__(self) -> None:
        self._replies: dict[int, Message] = {}

    def keep(self, request: Request, reply: Reply) -> None:
        message = reply.message
        if reply.wire is None and _thinking(message):
            *_, key = _keys(with_messages(request, (*request.messages, message)))
            self._replies[key] = message

    def restored(self, request: Request) -> Request:
        if not self._replies:
            return request
        return with_messages(request, map(self._with_thinking, _keys(request), request.messages))

    def _with_thinking(self, key: int, sent: Message) -> Message:
        if (original := self._replies.get(key)) is None:
            return sent
        if _content(original) == _content(sent):
            return original
        own = (block for block in sent.blocks if not isinstance(block, Thinking | ProviderBlock))
        return with_blocks(sent, (*_thinking(original), *own))


def _thinking(message: Message) -> list[Block]:
    return [block for block in message.blocks if isinstance(block, Thinking | ProviderBlock)]


def _content(message: Message) -> Hashable:
    """All that the agent can change in a message."""
    calls = ((call.name, json.dumps(call.arguments, sort_keys=True)) for call in message.calls)
    return fingerprint(message), message.text.strip(), *calls


def _keys(request: Request) -> Iterator[int]:
    """For each message, a hash of its fingerprint and of all that comes before it."""
    key = hash(repr((request.system, request.tools)))
    for message in request.messages:
        yield hash((key, fingerprint(message)))
        key = hash((key, _content(message)))
