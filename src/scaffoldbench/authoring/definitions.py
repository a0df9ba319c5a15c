"""Recognises a definition in a syntax tree of any supported language: its name, signature and visibility."""

import inspect
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from scaffoldbench.navigation.languages import text_of

if TYPE_CHECKING:
    from tree_sitter import Node

Kind = Literal["function", "type", "value", "block"]
"""A block is a call with a title and a function, as JavaScript's tests and their groups are."""

_NODE_TYPES: dict[Kind, str] = {
    "function": """function_definition function_declaration generator_function_declaration method_definition
        method_declaration constructor_declaration function_item function_signature_item function_signature
        method_signature abstract_method_signature method_elem macro_definition preproc_function_def""",
    "type": """class_definition class_declaration abstract_class_declaration interface_declaration
        enum_declaration record_declaration annotation_type_declaration type_alias_declaration type_spec
        type_alias struct_item enum_item union_item trait_item type_item impl_item mod_item struct_specifier
        class_specifier enum_specifier union_specifier type_definition alias_declaration""",
    "value": """assignment assignment_expression variable_declarator field_definition public_field_definition
        property_signature const_spec var_spec field_declaration const_item static_item enum_variant
        enum_constant enum_assignment enumerator preproc_def declaration pair""",
}
_KINDS = {node_type: kind for kind, node_types in _NODE_TYPES.items() for node_type in node_types.split()}
ANONYMOUS_FUNCTIONS = ("arrow_function", "function_expression", "func_literal", "lambda", "lambda_expression")
_WRAPPERS = re.compile(r"decorated_definition|export_statement|(lexical|variable|type|const|var)_declaration")
_BASES = ("superclasses", "superclass", "interfaces", "trait")
_RECEIVERS = ("self", "this", "cls")


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, a type, a variable or field, or a titled block."""

    name: str
    kind: Kind
    owner: "Definition | None"
    lines: range
    """With its decorators. Lines count from 1."""
    signature: str = ""
    """Without its body or its value."""
    doc: str = ""
    parameters: tuple[str, ...] = ()
    is_private: bool = False
    inherits: bool = False
    """Whether it is a type with a base, so that a member may be an override."""
    receiver: str = ""
    """The type that it belongs to, if it is defined outside that type."""

    @property
    def qualified(self) -> tuple[str, ...]:
        outer = self.owner.qualified if self.owner else ()
        return (*outer, *filter(None, [self.receiver]), self.name)


def definition_at(node: "Node", owner: Definition | None, language: str, *, local: bool) -> Definition | None:
    """What this node defines for code outside its function. `local` says that it is inside one."""
    if node.type == "call_expression":
        return _block(node, owner)
    kind = _KINDS.get(node.type)
    if not kind or (node.type.endswith("_specifier") and not node.child_by_field_name("body")):
        return None
    target = _field(node, "name", "declarator", "left", "property", "key", "type")
    function = node
    if kind == "value" and (value := _field(node, "value", "right")) and value.type in ANONYMOUS_FUNCTIONS:
        kind, function = "function", value
    while target and target.type.endswith(("declarator", "generic_type")) and target.named_children:
        if target.type == "function_declarator":
            kind, function = "function" if kind == "value" else kind, target
        target = _field(target, "declarator", "type") or target.named_children[0]
    *qualifiers, name = re.split(r"\.|::|->", text_of(target))
    is_attribute = len(qualifiers) == 1 and qualifiers[0] in _RECEIVERS
    in_named_function = bool(owner and owner.kind == "function")
    if not re.fullmatch(r"#?[\w$]+", name) or (node.type == "pair" and kind == "value"):
        return None
    if local and not is_attribute and (kind == "value" or in_named_function):
        return None
    while is_attribute and owner and owner.owner and owner.kind != "type":
        owner = owner.owner
    whole = _with_wrappers(node)
    parameters = function.child_by_field_name("parameters")
    return Definition(
        name=name,
        kind=kind,
        owner=owner,
        lines=range(whole.start_point[0] + 1, whole.end_point[0] + 2),
        signature=_signature(node, function, whole),
        doc=_doc(node, whole),
        parameters=tuple(filter(None, map(_parameter, parameters.named_children if parameters else ()))),
        is_private=_is_private(node, name, owner, language),
        inherits=bool(_field(node, *_BASES)) or any(_is_heritage(child) for child in node.children),
        receiver="" if is_attribute else _receiver(node, qualifiers),
    )


def is_underscored(name: str) -> bool:
    """Whether a name is private by the convention of Python and JavaScript."""
    return bool(re.match(r"(#|_+)[^\W_]", name)) and not name.endswith("_")


def _block(call: "Node", owner: Definition | None) -> Definition | None:
    arguments = call.child_by_field_name("arguments")
    title, *rest = (arguments and arguments.named_children) or [call]
    if "string" not in title.type or not any(each.type in ANONYMOUS_FUNCTIONS[:2] for each in rest):
        return None
    name = re.sub(r"\\(.)", r"\1", text_of(title)[1:-1])
    return Definition(name, "block", owner, range(call.start_point[0] + 1, call.end_point[0] + 2))


def _field(node: "Node", *names: str) -> "Node | None":
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _is_heritage(node: "Node") -> bool:
    return node.type in ("class_heritage", "base_class_clause")


def _with_wrappers(node: "Node") -> "Node":
    while (parent := node.parent) and (
        (node.type == "variable_declarator" and parent.type.endswith("declaration"))
        or (_WRAPPERS.fullmatch(parent.type) and not any(child.type == "(" for child in parent.children))
    ):
        node = parent
    return node


def _signature(node: "Node", function: "Node", whole: "Node") -> str:
    is_alias = _KINDS[node.type] == "type" and not _field(node, "body")
    declarator = _field(node, "declarator") or node
    rest = _field(function, "body") or _field(node, "body", "value", "right") or _field(declarator, "value")
    end = node.end_byte if is_alias or not rest else rest.start_byte
    source = bytearray((whole.text or b"")[: end - whole.start_byte])
    pending = [whole]
    while pending:
        part = pending.pop()
        is_annotation = part.type in ("annotation", "marker_annotation")
        if (
            part.type.endswith("comment")
            or is_annotation
            or (part.type == "decorator" and "(" in text_of(part))
        ):
            start, stop = part.start_byte - whole.start_byte, min(part.end_byte, end) - whole.start_byte
            source[start:stop] = b" " * (stop - start)
        else:
            pending += [child for child in part.children if child.start_byte < end]
    text = " ".join(source.decode(errors="replace").split())
    if is_alias or node.type == "macro_definition":
        text = text.partition("{")[0]
    if node.type in ("const_spec", "var_spec") and whole == node:
        text = f"{node.type.removesuffix('_spec')} {text}"
    return re.sub(r"(?<=\() |,? (?=\))", "", text).rstrip(" :;=,")


def _doc(node: "Node", whole: "Node") -> str:
    """Its docstring, or else the comment just above it."""
    body = node.child_by_field_name("body")
    first = body.named_children[0] if body and body.type == "block" and body.named_children else None
    if first and first.type == "expression_statement" and first.children[0].type == "string":
        return inspect.cleandoc("".join(map(text_of, first.children[0].named_children[1:-1])))
    if whole.parent and whole.parent.type == "expression_statement":
        whole = whole.parent
    comments: list[str] = []
    while (above := whole.prev_named_sibling) and above.end_point[0] + 1 >= whole.start_point[0]:
        if above.type.endswith("comment") and above.start_point[1] == whole.start_point[1]:
            comments.insert(0, text_of(above).strip())
        elif above.type != "attribute_item":
            break
        whole = above
    return re.sub(r"(?m)^[ \t]*(/\*+|//+!?|\*+(?!/)|#:?) ?|[ \t]*\*+/$", "", "\n".join(comments)).strip()


def _parameter(node: "Node") -> str:
    """Its name, with the star of one that takes any number. Empty for a receiver, or for no parameter."""
    if node.type.endswith(("comment", "separator", "self_parameter")):
        return ""
    while inner := _field(node, "name", "pattern", "left", "declarator"):
        node = inner
    name = text_of(node).partition(":")[0].strip()
    return "" if name in _RECEIVERS else name


def _receiver(node: "Node", qualifiers: list[str]) -> str:
    if receiver := node.child_by_field_name("receiver"):
        return "".join(re.findall(r"(\w+)(?:\[.*\])?,?\s*\)$", text_of(receiver)))
    return ".".join(name for name in qualifiers if name != "prototype")


def _is_private(node: "Node", name: str, owner: Definition | None, language: str) -> bool:
    if language == "go":
        return not name[0].isupper()
    modifiers = {
        word
        for child in _with_wrappers(node).children
        if child.type.endswith(("modifier", "modifiers", "storage_class_specifier"))
        for word in text_of(child).split()
    }
    if language in ("c", "cpp"):
        return "static" in modifiers and not owner
    if language not in ("rust", "java"):
        return is_underscored(name) or "private" in modifiers
    # These members have no modifier of their own.
    if owner and (re.search(r"\b(trait|interface) ", owner.signature) or node.type.startswith("enum_")):
        return owner.is_private or (language == "java" and "private" in modifiers)
    if node.type == "impl_item" or (
        language == "rust" and owner and (owner.inherits or owner.kind != "type")
    ):
        return False
    return modifiers.isdisjoint({"pub", "public", "protected"})
