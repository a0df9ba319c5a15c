"""Estimates the size of a conversation's next request from the provider's count of its last one."""

from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.record.tokens import message_tokens, prefix_tokens, request_tokens
from scaffoldbench.record.trace import common_prefix


class Estimator:
    """Only what differs from the last request is estimated."""

    def __init__(self) -> None:
        self._counted: tuple[Request, int] | None = None

    def observe(self, request: Request, reply: Reply) -> None:
        if tokens := reply.context_tokens or reply.bill.usage.prompt:
            self._counted = request, tokens

    def tokens(self, request: Request) -> int:
        if self._counted is None:
            return request_tokens(request)
        last, counted = self._counted
        kept = common_prefix(last.messages, request.messages)
        added, removed = (sum(map(message_tokens, each.messages[kept:])) for each in (request, last))
        if (request.system, request.tools) != (last.system, last.tools):
            added, removed = added + prefix_tokens(request), removed + prefix_tokens(last)
        if removed > counted / 4:  # an error in so large an estimate would outweigh what is left
            return round(request_tokens(request) * counted / max(1, request_tokens(last)))
        return counted + added - removed
