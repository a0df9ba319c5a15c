"""The supported languages, and the tree-sitter queries that find their definitions and references.

The grammar wheels ship tag queries, but they disagree on what a definition spans, and C's finds no calls. In
ours, `@definition` is the whole definition, `@name` its name, `@owner` the type that it belongs to if it is
defined outside that type (a Go receiver), and `@reference` a name that is called, imported, extended or used
as a type.
"""

import importlib
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Query

_SUFFIXES = {
    "python": "py pyi",
    "javascript": "js jsx mjs cjs",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c": "c",
    "cpp": "h cc cpp cxx hh hpp hxx",
}
LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

_PYTHON = """
(class_definition name: (_) @name) @definition
(function_definition name: (_) @name) @definition
(module (expression_statement (assignment left: (identifier) @name) @definition))
(call function: [(identifier) @reference (attribute attribute: (_) @reference)])
(class_definition superclasses: (_ [(identifier) @reference (attribute attribute: (_) @reference)]))
(dotted_name (identifier) @reference .)
(decorator (identifier) @reference)
(type (identifier) @reference)
"""

_JAVASCRIPT = """
(class_declaration name: (_) @name) @definition
(function_declaration name: (_) @name) @definition
(generator_function_declaration name: (_) @name) @definition
(method_definition name: (_) @name) @definition
(variable_declarator name: (identifier) @name
  value: [(arrow_function) (function_expression) (class)]) @definition
(export_statement (lexical_declaration (variable_declarator name: (identifier) @name) @definition))
(assignment_expression left: (member_expression property: (_) @name)
  right: [(arrow_function) (function_expression)]) @definition
(pair key: (property_identifier) @name value: [(arrow_function) (function_expression)]) @definition
(call_expression function: [(identifier) @reference (member_expression property: (_) @reference)])
(new_expression constructor: (identifier) @reference)
(import_specifier name: (_) @reference)
(import_clause (identifier) @reference)
"""

_JAVASCRIPT_CLASSES = """
(field_definition property: (_) @name value: (arrow_function)) @definition
(class_heritage (identifier) @reference)
"""

_TYPESCRIPT = """
(abstract_class_declaration name: (_) @name) @definition
(interface_declaration name: (_) @name) @definition
(type_alias_declaration name: (_) @name) @definition
(enum_declaration name: (_) @name) @definition
(internal_module name: (_) @name) @definition
(function_signature name: (_) @name) @definition
(method_signature name: (_) @name) @definition
(abstract_method_signature name: (_) @name) @definition
(public_field_definition name: (_) @name value: (arrow_function)) @definition
(extends_clause value: (identifier) @reference)
(type_identifier) @reference
"""

_GO = """
(function_declaration name: (_) @name) @definition
(method_declaration
  receiver: (_ (parameter_declaration type: [
    (type_identifier) @owner
    (generic_type type: (_) @owner)
    (pointer_type [(type_identifier) @owner (generic_type type: (_) @owner)])]))
  name: (_) @name) @definition
(method_elem name: (_) @name) @definition
(type_spec name: (_) @name) @definition
(type_alias name: (_) @name) @definition
(source_file (const_declaration (const_spec name: (identifier) @name) @definition))
(source_file (var_declaration (var_spec name: (identifier) @name) @definition))
(call_expression function: [(identifier) @reference (selector_expression field: (_) @reference)])
(type_identifier) @reference
"""

_RUST = """
(function_item name: (_) @name) @definition
(function_signature_item name: (_) @name) @definition
(struct_item name: (_) @name) @definition
(enum_item name: (_) @name) @definition
(union_item name: (_) @name) @definition
(trait_item name: (_) @name) @definition
(type_item name: (_) @name) @definition
(const_item name: (_) @name) @definition
(static_item name: (_) @name) @definition
(macro_definition name: (_) @name) @definition
(mod_item name: (_) @name body: (_)) @definition
(impl_item type: [(type_identifier) @name (generic_type type: (_) @name)]) @definition
(call_expression function: [(identifier) @reference (field_expression field: (_) @reference)])
(scoped_identifier name: (_) @reference)
(use_list (identifier) @reference)
(macro_invocation macro: (identifier) @reference)
(type_identifier) @reference
"""

_JAVA = """
(class_declaration name: (_) @name) @definition
(interface_declaration name: (_) @name) @definition
(enum_declaration name: (_) @name) @definition
(record_declaration name: (_) @name) @definition
(annotation_type_declaration name: (_) @name) @definition
(method_declaration name: (_) @name) @definition
(constructor_declaration name: (_) @name) @definition
(method_invocation name: (_) @reference)
(import_declaration (scoped_identifier name: (_) @reference))
(type_identifier) @reference
"""

# In C and C++ the name lies at the bottom of a chain of declarators, which the outline follows.
_C = """
(function_definition declarator: (_) @name) @definition
(declaration declarator: [(function_declarator) (pointer_declarator (function_declarator))] @name) @definition
(type_definition declarator: (_) @name) @definition
(struct_specifier name: (_) @name body: (_)) @definition
(union_specifier name: (_) @name body: (_)) @definition
(enum_specifier name: (_) @name body: (_)) @definition
(preproc_function_def name: (_) @name) @definition
(call_expression function: [(identifier) @reference (field_expression field: (_) @reference)])
(type_identifier) @reference
"""

_CPP = """
(class_specifier name: (_) @name body: (_)) @definition
(namespace_definition name: (_) @name) @definition
(alias_declaration name: (_) @name) @definition
(field_declaration
  declarator: [(function_declarator) (_ (function_declarator))] @name) @definition
(call_expression function: (qualified_identifier name: (identifier) @reference))
"""

QUERIES = {
    "python": _PYTHON,
    "javascript": _JAVASCRIPT + _JAVASCRIPT_CLASSES,
    "typescript": _JAVASCRIPT + _TYPESCRIPT,
    "tsx": _JAVASCRIPT + _TYPESCRIPT,
    "go": _GO,
    "rust": _RUST,
    "java": _JAVA,
    "c": _C,
    "cpp": _C + _CPP,
}


def language_of(path: str) -> str | None:
    _, dot, suffix = path.rpartition(".")
    return LANGUAGES.get(suffix) if dot else None


def text_of(node: "Node | None") -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


@cache
def grammar(language: str) -> tuple["Language", "Query"]:
    from tree_sitter import Language, Query

    if language in ("typescript", "tsx"):
        load = getattr(importlib.import_module("tree_sitter_typescript"), f"language_{language}")
    else:
        load = importlib.import_module(f"tree_sitter_{language}").language
    loaded = Language(load())
    return loaded, Query(loaded, QUERIES[language])
