"""The `read_symbol` tool, which shows one function, class or constant instead of its whole file."""

import re
from typing import Annotated

from pydantic import Field, PositiveInt

from scaffoldbench.config import suggest
from scaffoldbench.navigation.index import build_index
from scaffoldbench.navigation.languages import language_of
from scaffoldbench.navigation.outline import Symbol, outline
from scaffoldbench.navigation.paths import is_peripheral
from scaffoldbench.navigation.sources import SandboxSources
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.grep import find_matches
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.read import numbered
from scaffoldbench.tools.textfile import load, relative_path, split_lines

_MAX_CHOICES = 20
_MAX_MEMBERS = 100


def read_symbol(
    workspace: Workspace,
    name: Annotated[str, Field(min_length=1)],
    path: str = "",
    *,
    max_lines: PositiveInt = 300,
) -> Observation:
    """Show the source of a function, class or constant, such as `Cart.total`."""
    name = name.strip().removesuffix("()").replace("::", ".")
    language = language_of(path)
    path = relative_path(workspace, path) if language else _defining_file(workspace, name, path or ".")
    text = load(workspace, path).text
    symbols = outline(text, language_of(path) or "").symbols
    found = _named(name, path, symbols)
    if not found:
        raise ToolError(f"{path} does not define `{name}`. {suggest(name, {s.qualified for s in symbols})}")
    if len({symbol.qualified for symbol in found}) > 1:
        raise _ambiguous(name, {path: found})

    # One name can have several definitions: overloads, a property's setter, a type's `impl` blocks.
    lines = split_lines(text)
    parts, spans, room = [path], [], max_lines
    for symbol in found:
        first, last = symbol.first_line, min(symbol.last_line, symbol.first_line + room - 1)
        if room:
            parts.append(numbered(lines[first - 1 : last], first))
            spans.append({"start_line": first, "end_line": last, "total_lines": len(lines)})
            room -= last - first + 1
        if last < symbol.last_line:
            parts.append(_describe_omitted(symbol, last, symbols))
    if len(spans) > 1:  # a `file` result can describe only one range
        return Observation(text="\n".join(parts), kind="search", path=path)
    return Observation(text="\n".join(parts), kind="file", path=path, details=spans[0])


def _defining_file(workspace: Workspace, name: str, folder: str) -> str:
    # Only files that hold the word are worth parsing.
    word = re.escape(name.rpartition(".")[2])
    candidates, _ = find_matches(workspace, rf"(^|\W){word}(\W|$)", folder, "", False)
    sources = SandboxSources(workspace.sandbox)
    index = build_index(sources, sources.listing(candidates.__contains__))
    found = {path: named for path, file in index.items() if (named := _named(name, path, file.symbols))}
    if not found:
        raise ToolError(f"Found no definition of `{name}`. Search for it with grep.")
    central = [path for path in found if not is_peripheral(path)] or list(found)
    if len(central) > 1:
        raise _ambiguous(name, {path: found[path] for path in sorted(found, key=is_peripheral)})
    return central[0]


def _named(name: str, path: str, symbols: list[Symbol]) -> list[Symbol]:
    """The symbols with exactly that name, or else those whose full name, module included, ends with it."""
    module = path.rpartition(".")[0].removesuffix("/__init__").replace("/", ".")
    exact = [symbol for symbol in symbols if symbol.qualified == name]
    return exact or [symbol for symbol in symbols if f".{module}.{symbol.qualified}".endswith(f".{name}")]


def _ambiguous(name: str, found: dict[str, list[Symbol]]) -> ToolError:
    choices = [f"{path}:{s.line}: {s.qualified}" for path, symbols in found.items() for s in symbols]
    lead = f"`{name}` has {len(choices)} definitions. Give the `path`, or a fuller name:"
    return ToolError("\n".join([lead, *choices[:_MAX_CHOICES], *["..."] * (len(choices) > _MAX_CHOICES)]))


def _describe_omitted(symbol: Symbol, last_shown: int, symbols: list[Symbol]) -> str:
    parent = symbols.index(symbol)
    members = [f"{s.line}\t{s.signature}" for s in symbols if s.parent == parent and s.line > last_shown]
    note = f"[lines {last_shown + 1}-{symbol.last_line} are not shown{'; they define:' if members else ''}]"
    return "\n".join([note, *members[:_MAX_MEMBERS]])
