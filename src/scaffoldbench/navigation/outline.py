"""Parses one source file with tree-sitter into its definitions, references and word counts."""

import codecs
import re
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from scaffoldbench.navigation.languages import grammar
from scaffoldbench.navigation.words import count_words

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_SIGNATURE = 110
_MAX_NESTING = 8
_MAX_TREE_DEPTH = 200
_MINIFIED_LINE = 500
_WRAPPERS = ("decorated_definition", "template_declaration", "export_statement")
_DECLARATIONS = ("lexical_declaration", "variable_declaration", "type_declaration")
_LOOSE_BRACKETS = re.compile(r"(?<=[(\[]) |,? (?=[)\]])")


class Symbol(NamedTuple):
    """A definition, such as a function, class or constant."""

    name: str
    qualified: str
    """The name with those of its enclosing symbols, joined by dots in every language."""
    signature: str
    line: int
    """The line of its name. Lines count from 1."""
    first_line: int
    last_line: int
    parent: int | None
    """The index of the enclosing symbol."""


class Outline(NamedTuple):
    """A file's definitions, and how often it uses each name and each word."""

    symbols: list[Symbol]
    references: dict[str, int]
    words: dict[str, int]
    name_words: dict[str, int]
    """The words in the names of `symbols`."""


def source_text(data: bytes) -> str:
    """Decode source code of any encoding, for reading only. Line numbers match those of git and grep."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", "replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def is_readable(text: str) -> bool:
    """Whether the text is neither binary nor minified."""
    return "\0" not in text and len(text) <= _MINIFIED_LINE * (text.count("\n") + 4)


def outline(text: str, language: str) -> Outline:
    from tree_sitter import Parser, QueryCursor

    if not is_readable(text):
        return Outline([], {}, {}, {})
    source = text.encode()
    parsed_by, query = grammar(language)
    references: Counter[bytes] = Counter()
    definitions: dict[int, dict[str, list[Node]]] = {}
    cursor = QueryCursor(query)
    cursor.set_max_start_depth(_MAX_TREE_DEPTH)  # matching takes time quadratic in the depth
    for _, found in cursor.matches(Parser(parsed_by).parse(source).root_node):
        if "reference" in found:
            node = found["reference"][0]
            references[source[node.start_byte : node.end_byte]] += 1
        else:
            definitions[found["name"][0].start_byte] = found
    names = {name.decode(): count for name, count in sorted(references.items())}
    symbols = _symbols(list(definitions.values()), source)
    return Outline(symbols, names, count_words(text), count_words(" ".join(s.name for s in symbols)))


def _symbols(definitions: list[dict[str, list["Node"]]], source: bytes) -> list[Symbol]:
    symbols: list[Symbol] = []
    around: list[tuple[int, int]] = []  # the end and the index of each symbol that is still open
    for found in sorted(definitions, key=lambda found: found["definition"][0].start_byte):
        node, name = found["definition"][0], _declared(found["name"][0])
        while around and around[-1][0] < node.end_byte:
            around.pop()
        if len(around) >= _MAX_NESTING:
            continue
        parent = around[-1][1] if around else None
        parts = [] if parent is None else [symbols[parent].qualified]
        parts += [_text(owner, source) for owner in found.get("owner", ())]
        parts += _text(name, source).split("::")
        whole = _statement(node)
        end_row, end_column = whole.end_point
        around.append((node.end_byte, len(symbols)))
        symbols.append(
            Symbol(
                name=parts[-1],
                qualified=".".join(parts),
                signature=_signature(node, name, source),
                line=name.start_point[0] + 1,
                first_line=whole.start_point[0] + 1,
                last_line=end_row + (end_column > 0),
                parent=parent,
            )
        )
    return symbols


def _declared(node: "Node") -> "Node":
    """The name inside C's declarators: `make` in `*make(int size)`."""
    while node.type.endswith("declarator") and node.named_children:
        node = node.child_by_field_name("declarator") or node.named_children[0]
    return node


def _statement(node: "Node") -> "Node":
    """A definition with its decorators, its `export` or its `template`."""
    while (parent := node.parent) and (
        parent.type in _WRAPPERS or (parent.type in _DECLARATIONS and parent.named_child_count == 1)
    ):
        node = parent
    return node


def _signature(node: "Node", name: "Node", source: bytes) -> str:
    """From the start of the name's line to the body, on one line."""
    start = max(name.start_byte - name.start_point[1], _statement(node).start_byte)
    function = node.child_by_field_name("value") or node.child_by_field_name("right") or node
    body = node.child_by_field_name("body") or function.child_by_field_name("body")
    if body is not None and body.start_byte > name.start_byte:
        while (before := body.prev_sibling) and before.type == "comment":
            body = before
        end = body.start_byte
    else:
        end = source.find(b"\n", name.end_byte, node.end_byte)
    text = source[start : min(node.end_byte if end < 0 else end, start + 1000)].decode(errors="ignore")
    text = _LOOSE_BRACKETS.sub("", " ".join(text.split())).rstrip(" :;{")
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    return text if len(text) <= MAX_SIGNATURE else text[: MAX_SIGNATURE - 3] + "..."


def _text(node: "Node", source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()
