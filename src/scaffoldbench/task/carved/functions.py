"""Finding the functions of a source file, and replacing their bodies with stubs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from scaffoldbench.navigation.languages import text_of
from scaffoldbench.task.carved.syntax import descendants, indentation, syntax_of
from scaffoldbench.task.patches import split_lines


@dataclass(frozen=True, order=True)
class Function:
    """A function whose body is on lines of its own."""

    path: str
    name: str
    rows: range = field(compare=False)
    """Its body's lines, from 0."""
    code: tuple[bytes, ...] = field(compare=False, repr=False)
    """Those of them that hold code."""
    mentions: frozenset[str] = field(compare=False, repr=False)
    """The names in its body."""

    @property
    def lines(self) -> int:
        return len(self.code)

    @property
    def owner(self) -> str:
        """Its class or type, if it has one."""
        return self.name.rpartition(".")[0]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2].partition("#")[0]


def functions_in(path: str, source: bytes) -> list[Function]:
    """Empty for a language that cannot be carved."""
    if not (syntax := syntax_of(path)):
        return []
    lines, seen, found = split_lines(source), Counter[str](), []
    for name, node in syntax.definitions(syntax.parse(source)):
        seen[name] += 1
        body = node.child_by_field_name("body")
        if not name or not body or body.has_error or not (rows := syntax.body_rows(node, lines)):
            continue
        tokens = [
            token
            for token in descendants(body)
            if not token.children and token.type != "comment" and token.start_point.row in rows
        ]
        code = {
            row for t in tokens if text_of(t).strip() for row in range(t.start_point.row, t.end_point.row + 1)
        }
        if code := {row for row in code if row in rows and lines[row].strip()}:
            mentions = frozenset(text_of(token) for token in tokens if token.type.endswith("identifier"))
            unique = name if seen[name] == 1 else f"{name}#{seen[name]}"
            found.append(Function(path, unique, rows, tuple(lines[row] for row in sorted(code)), mentions))
    return found


def with_stubs(path: str, source: bytes, functions: Iterable[Function]) -> bytes:
    """The file without the bodies of these functions of its own."""
    syntax, lines = syntax_of(path), split_lines(source)
    assert syntax
    for function in sorted(functions, key=lambda function: -function.rows.start):
        first = next((line for line in function.code if not line.startswith(b"#")), b"")
        ending = b"\r\n" if lines[function.rows.start - 1].endswith(b"\r\n") else b"\n"
        lines[function.rows.start : function.rows.stop] = [indentation(first) + syntax.stub.encode() + ending]
    return syntax.repaired(b"".join(lines), source)
