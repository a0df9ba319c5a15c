"""An upper bound on the cost of a call, known before it is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from scaffoldbench.model.prices import price
from scaffoldbench.model.settings import settings_of
from scaffoldbench.record.messages import Message, Reply, Request
from scaffoldbench.record.usage import Usage

# Providers put instructions of their own before the tools.
_HIDDEN_PROMPT_TOKENS = 1000
# Prompts are rounded up to this, so that most bounds come from the cache below.
_PROMPT_STEP = 256


@dataclass(frozen=True)
class CostBound:
    """What a call can cost in dollars, if nothing is read from the prompt cache."""

    most: float
    """With the longest reply allowed."""
    least: float
    """With the shortest cap that is worth a call."""
    longest: int = 0
    shortest: int = 0

    def within(self, usd: float, request: Request) -> Request:
        """The request, with its reply capped if that is what it takes to cost at most `usd`."""
        if usd >= self.most:
            return request
        share = (usd - self.least) / (self.most - self.least)
        cap = self.shortest + int(share * (self.longest - self.shortest))
        return request.model_copy(update={"options": {**request.options, "max_tokens": cap}})


class CostBounder:
    """Bounds one conversation's prompts by the provider's last count, plus a token for each byte added."""

    def __init__(self) -> None:
        self._counted: tuple[Request, int] | None = None
        """The last request that the provider counted, and its tokens. One value, for thread safety."""
        self._highest_cost = 0.0

    def observe(self, request: Request, reply: Reply) -> None:
        self._highest_cost = max(self._highest_cost, reply.bill.cost_usd or 0.0)
        if not reply.bill.estimated:
            # Thinking is sent back as a short signature, and counted again at its full length.
            usage = reply.bill.usage
            self._counted = request, (reply.context_tokens or usage.prompt) + usage.output

    def bound(self, model: str, request: Request) -> CostBound:
        settings = settings_of(model)
        if settings is None:
            return CostBound(self._highest_cost, self._highest_cost)
        prompt = self._prompt_bound(request)
        longest = request.options.get("max_tokens", settings.max_output)
        shortest = min(longest, settings.min_output)
        # A server that compacts reads the prompt and writes once for that, and then again for the reply.
        passes = 2 if "compact" in str(request.options.get("context_management", "")) else 1
        prompt += -prompt % _PROMPT_STEP
        most, least = (
            passes * _uncached_price(model, prompt, output, settings.cache_ttl)
            for output in (longest, shortest)
        )
        return CostBound(most, least, longest, shortest)

    def _prompt_bound(self, request: Request) -> int:
        last, count = self._counted or (None, 0)
        if last and (last.system, last.tools) == (request.system, request.tools):
            if request.messages[: len(last.messages)] == last.messages:
                return count + _size(request.messages[len(last.messages) :])
            # After a compaction, what was kept cannot count for more than all of it did.
            kept = set(map(id, last.messages))
            added = _size([message for message in request.messages if id(message) not in kept])
            return min(count + added, _whole_size(request))
        return _whole_size(request)


@lru_cache(maxsize=4096)
def _uncached_price(model: str, prompt: int, output: int, cache_ttl: Literal["5m", "1h"] | None) -> float:
    usage = Usage(cache_write=prompt, output=output) if cache_ttl else Usage(input=prompt, output=output)
    return price(model, usage, cache_ttl) or 0.0


def _size(messages: Sequence[Message]) -> int:
    return sum(len(message.model_dump_json(exclude_defaults=True).encode()) for message in messages)


def _whole_size(request: Request) -> int:
    return _HIDDEN_PROMPT_TOKENS + len(request.model_dump_json(exclude_defaults=True).encode())
