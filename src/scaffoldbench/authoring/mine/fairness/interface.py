"""The part of a statement that gives the names, signatures and text that the hidden tests depend on."""

import re
import textwrap
from dataclasses import dataclass
from itertools import groupby

from scaffoldbench.authoring.mine.fairness.names import Declaration, NameFinder

MAX_ENTRIES = 40
_MAX_SIGNATURE = 1500
_MAX_DOC_LINES = 20


@dataclass(frozen=True)
class Interface:
    """What a fix must offer under exactly these names and in exactly these words."""

    declarations: tuple[Declaration, ...]
    names: dict[str, str]
    """Those without a definition, each with the module that the tests take it from, if any."""
    errors: tuple[str, ...]
    texts: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.declarations) + len(self.names) + len(self.errors) + len(self.texts)

    def markdown(self) -> str:
        if not self:
            return ""
        parts = ["## Interface", "The change is tested through the following, so keep to it exactly."]
        in_order = sorted(self.declarations[:MAX_ENTRIES], key=lambda each: each.place)
        for place, group in groupby(in_order, key=lambda each: each.place):
            parts += [f"New or changed{_within(place)}:", _fenced(_listing(list(group)))]
        if self.names:
            names = [_code(name) + _within(module) for name, module in self.names.items()]
            parts.append(f"New names: {', '.join(names[:MAX_ENTRIES])}.")
        if self.errors:
            parts.append(f"Errors and warnings: {', '.join(map(_code, self.errors[:MAX_ENTRIES]))}.")
        if self.texts:
            lines = "\n".join(self.texts[:MAX_ENTRIES])
            parts += ["Exact text, one a line. Some may be examples, parts or patterns:", _fenced(lines)]
        return "\n\n".join(parts)


def interface_of(finder: NameFinder, texts: list[str], statement: str) -> Interface:
    """A signature is given even if the statement has its name. Anything else is given once."""
    declarations = tuple(each for each in finder.declarations() if not each.definition.is_private)
    given = {name for each in declarations for name in (*each.new_names, each.definition.name)}
    given.update(re.findall(r"\w+", " ".join([statement, *(each.place for each in declarations)])))
    names = {name: module for name, module in finder.other_names().items() if name not in given}
    errors = tuple(name for name in finder.errors() if name not in given)
    return Interface(
        declarations, names, errors, tuple(t for t in texts if t not in given and t not in names)
    )


def _listing(declarations: list[Declaration]) -> str:
    """Each signature with its documentation, under the type that it belongs to."""
    lines, shown = [], set()
    for each in declarations:
        definition, owner = each.definition, each.definition.owner
        if owner and owner not in shown:
            lines.append(owner.signature[:_MAX_SIGNATURE])
        shown |= {owner, definition}
        doc = textwrap.dedent(each.doc).strip().split("\n")[:_MAX_DOC_LINES]
        entry = [
            definition.signature[:_MAX_SIGNATURE],
            *(f"    | {line}".rstrip() for line in doc if any(doc)),
        ]
        lines.append(textwrap.indent("\n".join(entry), "    " if owner else ""))
    return "\n".join(lines)


def _within(module: str) -> str:
    return f" in {_code(module)}" if module else ""


def _code(text: str) -> str:
    return f"`{text.replace('`', '')}`"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
