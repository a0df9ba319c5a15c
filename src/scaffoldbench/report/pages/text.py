"""Untrusted text on a page: its control characters spelled out, and what was searched for marked."""

import re

from markupsafe import Markup

from scaffoldbench.formatting import printable


def visible(text: str) -> str:
    """A browser would hide a terminal's escapes, and obey the marks that reverse text."""
    return "\t".join(map(printable, text.replace("\r\n", "\n").split("\t")))


def pattern_of(sought: str) -> re.Pattern[str]:
    return re.compile(f"({re.escape(sought)})", re.IGNORECASE)


def has(text: str, sought: str) -> bool:
    return bool(sought and pattern_of(sought).search(text))


def marked(text: str, sought: str, anchor: str = "") -> Markup:
    """Escape the text, and put each match in a `<mark>` element. The first has `anchor` as its id."""
    html = _alternating(pattern_of(sought).split(text) if sought else [text], Markup("<mark>%s</mark>"))
    return html.replace(Markup("<mark>"), Markup('<mark id="%s">') % anchor, 1) if anchor else html


def with_code(text: str) -> Markup:
    """Escape a message, and turn its backticked names into `<code>` elements."""
    return _alternating(re.split(r"`([^`\n]+)`", text), Markup("<code>%s</code>"))


def _alternating(pieces: list[str], element: Markup) -> Markup:
    return Markup().join(element % piece if n % 2 else piece for n, piece in enumerate(map(visible, pieces)))
