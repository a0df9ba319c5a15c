"""Today's price of one token of each kind, for pricing many calls faster than `price` can."""

from bisect import bisect_left
from typing import NamedTuple

from scaffoldbench.model.prices import price, pricing
from scaffoldbench.model.rates import Rates
from scaffoldbench.record.usage import Usage


class UnitPrices(NamedTuple):
    """Dollars for one token of each kind, and for the call itself."""

    input: float
    cache_read: float
    cache_write: float
    output: float
    call: float = 0.0
    known: bool = True

    def of(self, usage: Usage) -> float:
        return self.of_counts(usage.input, usage.cache_read, usage.cache_write, usage.output)

    def of_counts(self, fresh: int, read: int, written: int, output: int) -> float:
        cached = read * self.cache_read + written * self.cache_write
        return self.call + fresh * self.input + cached + output * self.output


USUAL = UnitPrices(input=3e-6, cache_read=0.3e-6, cache_write=3.75e-6, output=15e-6, known=False)
"""For weighing one kind of token against another where there is no price. It is never shown as money."""

_tables: dict[tuple[str, str | None], tuple[object, list[int], list[UnitPrices]]] = {}


def unit_prices(model: str, prompt: int, cache_ttl: str | None = None) -> UnitPrices:
    """The prices for a call with a prompt of this size, or `USUAL` if they are unknown."""
    if (found := pricing(model)) is None:
        return USUAL
    table = _tables.get((model, cache_ttl))
    if table is None or table[0] is not found:  # `reload_prices` makes a new one
        starts = _tier_starts(model)
        tiers = [_probed(model, start + 1, cache_ttl) for start in (0, *starts)]
        table = _tables[model, cache_ttl] = found, starts, tiers
    return table[2][bisect_left(table[1], prompt)]


def price_list(model: str) -> str:
    """All that `unit_prices` can answer for a model, as text that changes when a price does."""
    starts = [0, *_tier_starts(model)]
    return repr([(n, unit_prices(model, n + 1, ttl)) for n in starts for ttl in ("5m", "1h")])


def forget_unit_prices() -> None:
    """Some prices depend on the time of day, so a long-lived process must look again."""
    _tables.clear()


def _tier_starts(model: str) -> list[int]:
    """The prompt sizes above which a rate changes."""
    if (found := pricing(model)) is None or isinstance(found.rates, Rates):
        return []
    listed = found.rates.prices
    periods = [each.prices for each in listed] if isinstance(listed, list) else [listed]
    rates = (rate for period in periods for rate in vars(period).values())
    return sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})


def _probed(model: str, prompt: int, cache_ttl: str | None) -> UnitPrices:
    def cost(**counts: int) -> float:
        return price(model, Usage(**counts), cache_ttl) or 0.0

    call, many = cost(), 1_000_000
    rates = [(cost(**{kind: prompt}) - call) / prompt for kind in ("input", "cache_read", "cache_write")]
    output = (cost(input=prompt, output=many) - cost(input=prompt)) / many
    return UnitPrices(rates[0], rates[1], rates[2], output, call)
