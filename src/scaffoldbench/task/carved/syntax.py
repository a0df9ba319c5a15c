"""What carving must know of each language's syntax: where a function's body is, and what replaces it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from scaffoldbench.navigation.languages import grammar, language_of, text_of

if TYPE_CHECKING:
    from tree_sitter import Node


class Syntax(ABC):
    """Unless a subclass says otherwise, a body is in braces."""

    stub: str
    """The statement that replaces a body."""
    functions: tuple[str, ...] = ("function_definition",)
    """The kinds of node that define a function."""
    classes: tuple[str, ...] = ()

    def __init__(self, language: str) -> None:
        self._language = language

    def parse(self, source: bytes) -> "Node":
        from tree_sitter import Parser

        return Parser(grammar(self._language)[0]).parse(source).root_node

    def definitions(self, root: "Node") -> Iterator[tuple[str, "Node"]]:
        """Each function that is not inside another, in order, named with its classes."""
        waiting = [("", root)]
        while waiting:
            prefix, node = waiting.pop()
            if node.type in self.functions:
                yield prefix + self.name(node), node
                continue
            if node.type in self.classes and (name := text_of(node.child_by_field_name("name"))):
                prefix = f"{prefix}{name}."
            waiting += [(prefix, child) for child in reversed(node.named_children)]

    @abstractmethod
    def name(self, function: "Node") -> str: ...

    def body_rows(self, function: "Node", lines: Sequence[bytes]) -> range:
        """The lines that hold the body and nothing else. Empty if it shares a line with what must stay."""
        body = function.child_by_field_name("body")
        if (
            not body
            or len(body.children) < 3
            or (body.children[0].type, body.children[-1].type) != ("{", "}")
        ):
            return range(0)
        (opening, after), (closing, before) = body.children[0].end_point, body.children[-1].start_point
        if lines[opening][after:].strip() or lines[closing][:before].strip():
            return range(0)
        return range(opening + 1, closing)

    def repaired(self, carved: bytes, original: bytes) -> bytes:
        """A file with stubs, changed where it would not compile otherwise."""
        return carved


class Python(Syntax):
    stub = "raise NotImplementedError"
    classes = ("class_definition",)

    def name(self, function: "Node") -> str:
        return text_of(function.child_by_field_name("name"))

    def body_rows(self, function: "Node", lines: Sequence[bytes]) -> range:
        kept = next(child for child in function.children if child.type == ":")
        statements = _without_comments(function.child_by_field_name("body"))
        if statements and [part.type for part in statements[0].children] in _DOCSTRINGS:
            kept = statements.pop(0)
        if not statements or statements[0].start_point.row == kept.end_point.row:
            return range(0)
        last = statements[-1]
        while (parts := _without_comments(last)) and last.type != "string":
            last = parts[-1]
        end = last.end_point.row + 1
        # A comment after the last statement is the body's if it is indented like it.
        for row in range(end, len(lines)):
            if lines[row].strip():
                if len(indentation(lines[row])) <= function.start_point.column:
                    break
                end = row + 1
        return range(kept.end_point.row + 1, end)


class Go(Syntax):
    stub = 'panic("not implemented")'
    functions = ("function_declaration", "method_declaration")

    def name(self, function: "Node") -> str:
        receiver = function.child_by_field_name("receiver")
        types = [text_of(node) for node in descendants(receiver) if node.type == "type_identifier"]
        return ".".join([*types[:1], text_of(function.child_by_field_name("name"))])

    def repaired(self, carved: bytes, original: bytes) -> bytes:
        """Go refuses an unused import, unless its name is `_`."""
        root = self.parse(carved)
        unused = _go_qualifiers(self.parse(original)) - _go_qualifiers(root)
        for spec in reversed([node for node in descendants(root) if node.type == "import_spec"]):
            path = spec.child_by_field_name("path")
            if path and (text_of(spec.child_by_field_name("name")) or _go_package(text_of(path))) in unused:
                carved = carved[: spec.start_byte] + b"_ " + carved[path.start_byte :]
        return carved


class C(Syntax):
    """C and C++."""

    stub = "__builtin_trap();"  # unlike `abort`, it needs no header
    classes = ("class_specifier", "struct_specifier")

    def name(self, function: "Node") -> str:
        declarators = descendants(function.child_by_field_name("declarator"))
        call = next((node for node in declarators if node.type == "function_declarator"), None)
        # After a macro that gives the type, the declarator is parsed as a call of the macro.
        return "".join(text_of(call and call.child_by_field_name("declarator")).split()).replace("::", ".")


_DOCSTRINGS = (["string"], ["concatenated_string"])
_SYNTAXES: dict[str | None, type[Syntax]] = {"python": Python, "go": Go, "c": C, "cpp": C}


def syntax_of(path: str) -> Syntax | None:
    language = language_of(path)
    return _SYNTAXES[language](language) if language and language in _SYNTAXES else None


def descendants(root: "Node | None") -> Iterator["Node"]:
    """A node and all below it, in the order of the source."""
    waiting = [root] if root else []
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def indentation(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(b" \t"))]


def _without_comments(node: "Node | None") -> list["Node"]:
    return [child for child in node.children if child.type != "comment"] if node else []


def _go_qualifiers(root: "Node") -> set[str]:
    """The names that stand before a dot, less variables that hide a package of the same name."""
    found = set()
    for declaration in root.named_children:
        nodes = list(descendants(declaration))
        found |= {text_of(n.child_by_field_name("package")) for n in nodes if n.type == "qualified_type"}
        operands = (n.child_by_field_name("operand") for n in nodes if n.type == "selector_expression")
        found |= {text_of(operand) for operand in operands if operand and not _is_go_variable(operand)}
    return found


def _is_go_variable(use: "Node") -> bool:
    """Whether a parameter or an earlier statement, in a scope around this name, declares it."""
    name, inner = text_of(use), use
    while scope := inner.parent:
        for earlier in scope.named_children:
            if earlier.end_byte <= inner.start_byte and name in _go_declared(earlier):
                return True
        inner = scope
    return False


def _go_declared(node: "Node") -> set[str]:
    if node.type in ("parameter_list", "var_declaration", "for_clause"):
        return {name for child in node.named_children for name in _go_declared(child)}
    if node.type in ("short_var_declaration", "range_clause"):
        return {text_of(name) for name in descendants(node.child_by_field_name("left"))}
    is_declaration = node.type in ("parameter_declaration", "variadic_parameter_declaration", "var_spec")
    return {text_of(name) for name in node.children_by_field_name("name") if is_declaration}


def _go_package(path: str) -> str:
    """The name that a package has by convention: `yaml` for `gopkg.in/yaml.v3` or `x/go-yaml/v2`."""
    last = re.sub(r"[/.]v\d+$", "", path.strip('"`')).rpartition("/")[2]
    return re.sub(r"^go-|[-.]go$|-", "", last)
