"""Parses one source file with tree-sitter into its definitions, references and word counts."""

import codecs
import re
from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from scaffoldbench.navigation.languages import grammar
from scaffoldbench.navigation.signature import signature
from scaffoldbench.navigation.words import IDENTIFIER, count_words, count_words_in

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_NESTING = 8
_MAX_TREE_DEPTH = 200
_MINIFIED_LINE = 500
_WRAPPERS = ("decorated_definition", "template_declaration", "export_statement")
_DECLARATIONS = ("lexical_declaration", "variable_declaration", "type_declaration")
_FUNCTION = re.compile("function|method|constructor")
_MACROS = ("macro_definition", "preproc_function_def")
_COMMENT_STARTS = ("#", "//", "/*", "*")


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
    is_function: bool
    """Whether it is a function or method that has a body, or a macro."""


class Outline(NamedTuple):
    """A file's definitions, and how often it uses each name and each word."""

    symbols: list[Symbol]
    references: dict[str, int]
    words: dict[str, int]
    name_words: dict[str, int]
    """The words in the names of `symbols`."""
    bodies: list[str]
    """For each symbol, the identifiers of its own lines and of the comment above, in order.

    They are joined by spaces, since few files' are ever needed and one string is quick to load.
    """
    uses: list[str]
    """For each symbol, the names that its own lines refer to, joined by spaces."""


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
        return Outline([], {}, {}, {}, [], [])
    source = text.encode()
    parsed_by, query = grammar(language)
    references: list[tuple[int, str]] = []
    definitions: dict[int, dict[str, list[Node]]] = {}
    cursor = QueryCursor(query)
    cursor.set_max_start_depth(_MAX_TREE_DEPTH)  # matching takes time quadratic in the depth
    for _, found in cursor.matches(Parser(parsed_by).parse(source).root_node):
        if "reference" in found:
            node = found["reference"][0]
            references.append((node.start_point[0], _text(node, source)))
        else:
            definitions[found["name"][0].start_byte] = found
    symbols = _symbols(list(definitions.values()), source)

    lines = text.split("\n")
    owners = _owners(symbols, lines)
    own_lines: list[list[str]] = [[] for _ in range(len(symbols) + 1)]
    for owner, line in zip(owners, lines, strict=True):
        own_lines[owner].append(line)
    identifiers = [IDENTIFIER.findall("\n".join(own)) for own in own_lines]
    uses: list[set[str]] = [set() for _ in own_lines]
    for row, name in references:
        uses[owners[row]].add(name)
    return Outline(
        symbols,
        references=dict(sorted(Counter(name for _, name in references).items())),
        words=count_words_in(chain.from_iterable(identifiers)),
        name_words=count_words(" ".join(symbol.name for symbol in symbols)),
        bodies=[" ".join(own) for own in identifiers[:-1]],
        uses=[" ".join(sorted(names)) for names in uses[:-1]],
    )


def _owners(symbols: list[Symbol], lines: list[str]) -> list[int]:
    """For each line, the index of the innermost symbol that holds it or that it is a comment on, or -1."""
    owners = [-1] * len(lines)
    for index, symbol in enumerate(symbols):  # inner symbols come later, and overwrite
        first = symbol.first_line - 1
        while first and lines[first - 1].lstrip().startswith(_COMMENT_STARTS):
            first -= 1
        owners[first : symbol.last_line] = [index] * (symbol.last_line - first)
    return owners


def _symbols(definitions: list[dict[str, list["Node"]]], source: bytes) -> list[Symbol]:
    symbols: list[Symbol] = []
    around: list[tuple[int, int]] = []  # the end and the index of each symbol that is still open
    for found in sorted(definitions, key=lambda found: found["definition"][0].start_byte):
        node, name = found["definition"][0], _declared(found["name"][0])
        while around and around[-1][0] < node.end_byte:
            around.pop()
        if len(around) >= _MAX_NESTING or name.start_byte == name.end_byte:  # the parser made that name up
            continue
        parent = around[-1][1] if around else None
        parts = [] if parent is None else [symbols[parent].qualified]
        parts += [_text(owner, source) for owner in found.get("owner", ())]
        parts += _text(name, source).split("::")
        whole = _statement(node)
        end_row, end_column = whole.end_point
        value = node.child_by_field_name("value") or node.child_by_field_name("right") or node
        body = node.child_by_field_name("body") or value.child_by_field_name("body")
        start = max(name.start_byte - name.start_point[1], whole.start_byte)
        around.append((node.end_byte, len(symbols)))
        symbols.append(
            Symbol(
                name=parts[-1],
                qualified=".".join(parts),
                signature=signature(node, name, body, source, start),
                line=name.start_point[0] + 1,
                first_line=whole.start_point[0] + 1,
                last_line=end_row + (end_column > 0),
                parent=parent,
                is_function=node.type in _MACROS or bool(body and _FUNCTION.search(value.type)),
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


def _text(node: "Node", source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()
