"""Keeps a model's thinking between translated calls, since the agent's protocol has no place for it."""

from collections.abc import Hashable, Iterator

from scaffoldbench.context.turns import with_messages
from scaffoldbench.record.messages import Message, ProviderBlock, Reply, Request, Thinking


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
        if reply.wire is None and any(
            isinstance(block, Thinking | ProviderBlock) for block in message.blocks
        ):
            *_, key = _prefix_keys(with_messages(request, (*request.messages, message)))
            self._replies[key] = message

    def restored(self, request: Request) -> Request:
        if not self._replies:
            return request
        return with_messages(request, map(self._replies.get, _prefix_keys(request), request.messages))


def _prefix_keys(request: Request) -> Iterator[int]:
    """For each message, a hash of the request up to and including it."""
    key = hash(repr((request.system, request.tools)))
    for message in request.messages:
        yield (key := hash((key, fingerprint(message))))
