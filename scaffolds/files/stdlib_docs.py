"""An MCP server for the documentation of Python's standard library. It reads source, and imports none."""

import ast
import sysconfig
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("stdlib_docs")
Definition = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookup(module: str, name: str = "") -> str:
    """Get the docstring and members of a standard module, or of a class or function in it.

    For example, `module` is `textwrap` and `name` is `TextWrapper.wrap`.
    """
    parts = module.split(".")
    stem = Path(sysconfig.get_path("stdlib"), *parts)
    sources = [stem / "__init__.py", Path(f"{stem}.py")] if all(map(str.isidentifier, parts)) else []
    if not (source := next(filter(Path.is_file, sources), None)):
        return f"The standard library has no module `{module}` that is written in Python."
    node: Definition = ast.parse(source.read_bytes())
    for part in filter(None, name.split(".")):
        if part not in _members(node):
            return f"There is no `{part}`. There are: {', '.join(_members(node))}."
        node = _members(node)[part]
    if isinstance(node, ast.Module | ast.ClassDef):
        return f"{ast.get_docstring(node) or ''}\n\nMembers: {', '.join(_members(node))}"
    return f"{node.name}({ast.unparse(node.args)})\n\n{ast.get_docstring(node) or ''}"


def _members(node: Definition) -> dict[str, Definition]:
    kinds = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    return {child.name: child for child in node.body if isinstance(child, kinds)}


if __name__ == "__main__":
    server.run()
