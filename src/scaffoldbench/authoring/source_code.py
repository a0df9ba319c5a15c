"""Reads a file into the names that it uses, the text that it holds, and what it defines and imports."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from scaffoldbench.authoring.definitions import (
    ANONYMOUS_FUNCTIONS,
    Definition,
    definition_at,
)
from scaffoldbench.navigation.languages import grammar, language_of, text_of
from scaffoldbench.navigation.paths import is_source

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_CHARACTERS = 1 << 20
"""A larger file is generated, and is not read."""
_MAX_DEPTH = 200
COMPILED = ("go", "rust", "java", "c", "cpp")

Role = Literal["declared", "member", "key", "plain"]
"""A member follows a dot or an arrow. A key names an argument, or a field in a literal."""

_STRING = re.compile(r"(concatenated_|template_)?string|(\w+_)?string_literal|regex")
_QUOTED = re.compile(r"""[A-Za-z0-9]{0,3}(#*)("{3}|'{3}|["'`/])(.*)\2\1[a-z]*""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "", "\n": "", '"': '"', "'": "'", "\\": "\\"}
_DECLARES = re.compile(r"(definition|declaration|declarator|_item|_spec|parameter|assignment|for_\w+)$")
_LISTS_VARIABLES = re.compile(r"(parameters|typed_parameter|pattern_list|(tuple|splat)_pattern|_target)$")
_HOLDS_NO_TEXT = re.compile(r"expression_statement|import_\w+|export_statement|preproc_include")
"""A string directly in one of these is a docstring, or the path of a module."""
_IMPORTS = ("import_statement", "import_from_statement", "import_declaration", "use_declaration")
_OTHER_LANGUAGE = re.compile(
    r"""(?:\#|//|--)\ .* | "(?P<double>(?:[^"\\]|\\.)*)" | '(?P<single>[^']*)'
      | (?P<dot>\.)?(?P<name>\b[^\W\d]\w*)(?P<after>\(|\ ?=(?!=)|:\ )?""",
    re.VERBOSE,
)


class Name(NamedTuple):
    """One use of an identifier."""

    text: str
    line: int
    role: Role
    qualifier: str = ""
    """For a member, the token before the dot."""
    arguments: int | None = None
    """How many it is called with, if it is called."""
    is_raised: bool = False


class Text(NamedTuple):
    """A string literal, or a line of a file that is not code."""

    value: str
    lines: range


@dataclass
class Source:
    """What one version of a file holds, without its comments and docstrings."""

    path: str
    language: str = ""
    """Empty if there is no grammar for it."""
    names: list[Name] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    imports: dict[str, str] = field(default_factory=dict)
    """The module that each imported name is from."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The real name of each that is imported under another."""


def read_source(path: str, content: str) -> Source:
    source = Source(path, language_of(path) or "")
    if len(content) > MAX_CHARACTERS or "\0" in content:
        return source
    if source.language:
        _parse(source, content)
        return source
    for number, line in enumerate(content.split("\n"), 1):
        if is_source(path):
            _scan(source, line, number)
        else:
            source.texts.append(Text(line, range(number, number + 1)))
    return source


def _parse(source: Source, content: str) -> None:
    from tree_sitter import Parser

    root = Parser(grammar(source.language)[0]).parse(content.encode(errors="replace")).root_node
    tokens: list[Node] = []
    pending: list[tuple[Node, Definition | None, bool, int]] = [(root, None, False, 0)]
    while pending:
        node, owner, local, depth = pending.pop()
        if node.type.endswith("comment") or depth > _MAX_DEPTH:
            continue
        children = node.children
        if not children:
            tokens.append(node)
        elif node.is_named and (_STRING.fullmatch(node.type) or _is_joined(node)):
            if not (node.parent and _HOLDS_NO_TEXT.fullmatch(node.parent.type)):
                source.texts.append(Text(_value(node), range(node.start_point[0] + 1, node.end_point[0] + 2)))
        elif found := definition_at(node, owner, source.language, local=local):
            source.definitions.append(found)
            owner, local = (owner, local) if found.kind == "value" else (found, found.kind != "type")
        local = local or node.type in ANONYMOUS_FUNCTIONS
        _note_import(source, node)
        inner = (c for c in reversed(children) if not (_is_joined(node) and _is_literal(c)))
        pending += [(child, owner, local, depth + 1) for child in inner]
    for index, token in enumerate(tokens):
        if token.type.endswith(("identifier", "identifier_pattern")):
            source.names.append(
                _name(token, tokens[max(index - 2, 0) : index], tokens[index + 1 : index + 2])
            )


def _is_literal(node: "Node") -> bool:
    return bool(_STRING.fullmatch(node.type)) or _is_joined(node)


def _is_joined(node: "Node") -> bool:
    """Whether it is one text in several literals: side by side, or with `+` between them."""
    if node.type == "concatenated_string":
        return True
    is_sum = node.type.startswith("binary_") and node.child_count == 3 and node.children[1].type == "+"
    return is_sum and any(_STRING.fullmatch(child.type) for child in node.children)


def _value(node: "Node") -> str:
    """A literal's text. In a sum, `{}` stands for what is no literal."""
    parts = []
    pending = [node]
    while pending:
        part = pending.pop()
        if part.type == "concatenated_string" or (part.type.startswith("binary_") and part.child_count == 3):
            pending += [child for child in reversed(part.named_children) if "comment" not in child.type]
        elif _STRING.fullmatch(part.type) and (quoted := _QUOTED.fullmatch(text_of(part))):
            is_raw = "raw" in part.type or quoted[2] == "/" or "r" in quoted[0][: quoted.start(2)].lower()
            parts.append(quoted[3] if is_raw else _unescaped(quoted[3]))
        else:
            parts.append("{}")
    return "".join(parts)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text, flags=re.DOTALL)


def _name(token: "Node", before: list["Node"], after: list["Node"]) -> Name:
    parent, following = token.parent or token, after[0] if after else token
    role: Role = "plain"
    if len(before) == 2 and before[1].type in (".", "?.", "->", "::"):
        role = "member"
    elif _is_declared(token, parent):
        role = "declared"
    elif parent.type in ("keyword_argument", "pair", "literal_element", "field_initializer", "token_tree"):
        role = "key" if following.type in ("=", ":") else "plain"
    elif token.type == "shorthand_property_identifier":
        role = "key"
    is_called = following.type == "(" and role != "declared" and following.parent
    around = (parent, parent.parent or parent)
    return Name(
        text_of(token),
        token.start_point[0] + 1,
        role,
        qualifier=text_of(before[0]) if role == "member" else "",
        arguments=following.parent.named_child_count if is_called and following.parent else None,
        is_raised=bool(is_called) and any(n.type in ("raise_statement", "throw_statement") for n in around),
    )


def _is_declared(token: "Node", parent: "Node") -> bool:
    if parent.type == "expression_list" and parent.parent:  # the left of Go's `:=`
        return parent.parent.child_by_field_name("left") == parent and "assignment" not in parent.parent.type
    if _DECLARES.search(parent.type) and parent.type not in _IMPORTS:
        fields = ("name", "left", "pattern", "declarator")
        return any(token in parent.children_by_field_name(name) for name in fields)
    return bool(_LISTS_VARIABLES.search(parent.type))


def _note_import(source: Source, node: "Node") -> None:
    if node.type not in (*_IMPORTS, "variable_declarator"):
        return
    text = " ".join(re.sub(r"(#|// ).*", "", text_of(node)[:5000]).split())
    forms = (
        r"from (?P<module>\S+) import (?P<names>.*)",
        r"import (?P<names>.*) from ['\"](?P<module>.*)['\"]",
        r"(?P<names>[^=]*) = require\(['\"](?P<module>[^'\"]*)",
        r"(pub )?use (?P<module>[\w:]+)::(?P<names>.*)",
        r"import (static )?(?P<module>[\w.]+)\.(?P<names>\w+;)",
        r"import (?P<names>[\w, .]+)(?P<module>)",
    )
    if found := next(filter(None, (re.match(form, text) for form in forms)), None):
        source.imports |= dict.fromkeys(set(re.findall(r"\w+", found["names"])) - {"as"}, found["module"])
        source.aliases |= {alias: name for name, alias in re.findall(r"([\w.]+) as (\w+)", text)}


def _scan(source: Source, line: str, number: int) -> None:
    """Read a line of a language that has no grammar here, by what most languages have in common."""
    for found in _OTHER_LANGUAGE.finditer(line[:2000]):
        if text := found["double"] or found["single"]:
            source.texts.append(Text(text, range(number, number + 1)))
        elif name := found["name"]:
            is_used = found["after"] or "_" in name or re.search("[a-z][A-Z]", name)
            source.names.append(
                Name(name, number, "member" if found["dot"] else "key" if is_used else "plain")
            )
