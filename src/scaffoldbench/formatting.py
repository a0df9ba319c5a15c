"""Numbers, lists and untrusted text, formatted for people."""

import re
from collections.abc import Sequence

UNDEFINED = "n/a"
UNKNOWN = "unknown"

# Control characters (terminal escapes), marks that reverse text, lone surrogates and non-characters.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def count(value: float | None, digits: int = 0) -> str:
    return UNDEFINED if value is None else f"{value:,.{digits}f}"


def percent(fraction: float | None, digits: int = 1) -> str:
    return UNDEFINED if fraction is None else f"{fraction:.{digits}%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    sign, size = "-" * (amount < 0), abs(amount)
    if 0 < size < 0.00005:
        return f"{sign}<$0.0001"
    return f"{sign}${size:,.4f}" if 0 < size < 1 else f"{sign}${size:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 10) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def printable(text: str) -> str:
    """The text with what a terminal would obey spelled out instead."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def encodable(text: str) -> str:
    """The text with `?` for each lone surrogate, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()
