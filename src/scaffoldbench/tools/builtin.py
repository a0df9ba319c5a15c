"""The names that a scaffold can give as a tool's `use`. Each is imported only when it is used."""

BUILTIN_TOOLS: dict[str, str] = {
    "bash": "scaffoldbench.tools.shell:bash",
    "read_file": "scaffoldbench.tools.read:read_file",
    "create": "scaffoldbench.tools.edit:create",
    "str_replace": "scaffoldbench.tools.edit:str_replace",
    "write_file": "scaffoldbench.tools.edit:write_file",
    "search_replace": "scaffoldbench.tools.search_replace:SearchReplace",
    "grep": "scaffoldbench.tools.grep:grep",
    "read_symbol": "scaffoldbench.tools.symbols:read_symbol",
    "find_definition": "scaffoldbench.tools.lsp:find_definition",
    "find_references": "scaffoldbench.tools.lsp:find_references",
    "show_type": "scaffoldbench.tools.lsp:show_type",
    "search_code": "scaffoldbench.tools.semantic_search:search_code",
    "plan": "scaffoldbench.tools.memory:plan",
    "recall": "scaffoldbench.tools.memory:recall",
}

READ_ONLY_TOOLS = frozenset(BUILTIN_TOOLS) - {"bash", "create", "str_replace", "write_file", "search_replace"}
