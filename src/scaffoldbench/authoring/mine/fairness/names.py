"""Finds the names and signatures that a fix introduces and its hidden tests use."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scaffoldbench.authoring.definitions import Definition
from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.authoring.mine.fairness.changed_code import ChangedFile, like
from scaffoldbench.authoring.source_code import COMPILED, Name
from scaffoldbench.navigation.paths import module_name

_CONSTRUCTORS = ("__init__", "__new__", "constructor")
_ERROR_TYPE = re.compile(r"[A-Z]\w*(Error|Exception|Warning)|Err[A-Z]\w+")


class Use(NamedTuple):
    """A name in a file of the hidden tests."""

    name: Name
    file: ChangedFile


class Declaration(NamedTuple):
    """A definition that the tests need, and where they look for it."""

    definition: Definition
    new_names: tuple[str, ...]
    """What the tests use of it that is new: its own name, or those of parameters."""
    place: str
    doc: str


class NameFinder:
    """Compares what the fix defines with what the tests use."""

    def __init__(self, uses: Sequence[Use], fix: Sequence[ChangedFile], before: Tree, errors: str) -> None:
        """`errors` is what the tests report without the fix, if they were run."""
        self._fix = fix
        self._missed = set(re.findall(r"\w+", errors))
        self._uses: dict[str, list[Use]] = {}
        for use in uses:
            is_own = use.name.text in use.file.declared and use.name.role not in ("member", "key")
            if not is_own or use.file.path in {file.path for file in fix}:
                self._uses.setdefault(use.name.text, []).append(use)
        imports = (each for file in {use.file for use in uses} for each in file.new.imports.items())
        self._imported = {word for each in imports for word in re.findall(r"\w+", " ".join(each))}
        words = {name.text for file in fix for name in file.added_names}
        words |= {text.value for file in fix for text in file.added_texts}
        holders = before.files_with(words & self._uses.keys(), *like(fix))
        self._unknown = {word for word, paths in holders.items() if not paths}

    def declarations(self) -> list[Declaration]:
        found: dict[tuple[object, ...], Declaration] = {}
        # In C, a header's declaration is the one that the tests see.
        for file in sorted(self._fix, key=lambda file: not file.path.endswith((".h", ".hpp"))):
            for each in self._declarations(file):
                found.setdefault((each.definition.qualified, each.definition.parameters), each)
        direct = {name for each in found.values() if self._calls(each.definition) for name in each.new_names}
        chosen, given = [], set(direct)
        for each in sorted(found.values(), key=lambda each: each.definition.name not in _CONSTRUCTORS):
            # A new parameter is also on the functions that it is passed on to, which are part of the fix.
            if self._calls(each.definition) or not given.issuperset(each.new_names):
                chosen.append(each)
                given.update(each.new_names)
        return [each for each in found.values() if each in chosen]

    def other_names(self) -> dict[str, str]:
        """New names with no definition, such as options, exports and modules, each with where it is from."""
        keys = (
            word
            for word in self._unknown
            if any(
                name.role == "key" or (name.role == "member" and not self._is_library(name, file))
                for name, file in self._uses[word]
            )
        )
        exports = (
            name
            for file in self._fix
            if posixpath.basename(file.path).partition(".")[0] in ("__init__", "index", "lib", "mod")
            for name, module in file.new.imports.items()
            if name in self._uses and name not in file.old_names and re.match(r"\.|crate|self", module)
        )
        modules = {module_name(file.path) for file in self._fix if file.is_new} & self._imported
        names = sorted({*keys, *exports, *modules})
        return {name: self._module_of(name) for name in names if not name.startswith("_")}

    def errors(self) -> list[str]:
        """The types of error and warning that the fix starts to give, and the tests expect."""
        found = set()
        for file in self._fix:
            added = {n.text for n in file.added_names if n.is_raised or _ERROR_TYPE.fullmatch(n.text)}
            for name in added & self._uses.keys() - {"Error"}:
                old, new = (sum(n.text == name for n in each.names) for each in (file.old, file.new))
                found |= {name} if new > old else set()
        return sorted(found)

    def _declarations(self, file: ChangedFile) -> Iterator[Declaration]:
        earlier: dict[tuple[str, ...], list[Definition]] = {}
        for each in (each for other in self._fix for each in other.old.definitions):
            earlier.setdefault(each.qualified, []).append(each)
        for each in file.new.definitions:
            if each.kind == "block" or each.signature.startswith("impl") or file.added.isdisjoint(each.lines):
                continue
            olds = earlier.get(each.qualified, [])
            if not olds and self._needs_new(each, file):
                yield Declaration(each, (each.name,), self._place(each, file), each.doc)
            elif all(old.signature != each.signature for old in olds):
                names = self._new_parameters(each, olds, file)
                if names is not None:
                    known = {line for old in olds for line in old.doc.split("\n")}
                    doc = "\n".join(line for line in each.doc.split("\n") if line not in known)
                    yield Declaration(each, names, self._place(each, file), doc)

    def _needs_new(self, definition: Definition, file: ChangedFile) -> bool:
        name, owner = definition.name, definition.owner
        uses = self._uses.get(name, [])
        if not uses or name.startswith("__"):
            return False
        if re.match(r"(self|this)\.", definition.signature) and all(u.name.role != "member" for u in uses):
            return False  # it only stores an argument of that name
        if name in self._unknown:
            return True
        # The project has the word already, so the tests may mean something else by it.
        if owner and owner.inherits and definition.kind == "function" and name not in self._missed:
            return False  # an override is how the fix works
        if not (owner or definition.receiver):
            return any(use.name.role != "key" and name not in use.file.old_names for use in uses)
        is_plausible = name in self._missed or any(name not in use.file.old_names for use in uses)
        is_called = definition.kind == "function" and "@" not in definition.signature
        return is_plausible and any(
            use.name.role != "plain" and (use.name.arguments is not None or not is_called) for use in uses
        )

    def _new_parameters(
        self, definition: Definition, olds: list[Definition], file: ChangedFile
    ) -> tuple[str, ...] | None:
        """The new parameters that the tests give by name, or `None` if they need no new signature."""
        is_constructor = definition.name in _CONSTRUCTORS
        if not olds and not is_constructor:
            return None
        new = [name for name in definition.parameters if all(name not in old.parameters for old in olds)]
        named = tuple(n for n in new if any(use.name.role == "key" for use in self._uses.get(n, ())))
        calls = self._calls(definition)
        if file.new.language in COMPILED:
            is_same = any(_types(old) == _types(definition) for old in olds)
            return () if calls and not is_same else None
        most = max((len(old.parameters) for old in olds), default=0)
        takes_any = any(name.startswith(("*", "...")) for old in olds for name in old.parameters)
        has_more = bool(new) and not takes_any and any((use.name.arguments or 0) > most for use in calls)
        is_new_type = not olds and definition.owner and definition.owner.name in self._unknown
        return named if named or (has_more and (olds or is_new_type)) else None

    def _calls(self, definition: Definition) -> list[Use]:
        is_constructor = definition.name in _CONSTRUCTORS and definition.owner
        return self._uses.get(definition.qualified[-2] if is_constructor else definition.name, [])

    def _place(self, definition: Definition, file: ChangedFile) -> str:
        """The module that the tests take it from. Its file would say where the fix is."""
        if file.new.language == "go":
            return posixpath.dirname(file.path)
        if file.path.endswith((".h", ".hpp")):
            return posixpath.basename(file.path)
        is_old = any(each.name == definition.qualified[0] for each in file.old.definitions)
        return "" if is_old and definition.owner else self._module_of(definition.qualified[0])

    def _module_of(self, word: str) -> str:
        for name, file in self._uses.get(word, ()):
            inner = name.qualifier if name.role == "member" else ""
            module = file.new.imports.get(inner or word)
            if module is None:
                continue
            if re.match(r"\.\.?(/|$)", module) and file.new.language != "python":
                return posixpath.normpath(posixpath.join(posixpath.dirname(file.path), module)).strip(".")
            joint = "::" if file.new.language == "rust" else "."
            return joint.join(filter(None, [module, file.new.aliases.get(inner, inner)])).removeprefix(
                "super"
            )
        return ""

    def _is_library(self, name: Name, file: ChangedFile) -> bool:
        """Whether the fix only calls it too, which a name of the project's own would not be."""
        in_fix = [each for other in self._fix for each in other.added_names if each.text == name.text]
        is_typed = file.new.language in COMPILED
        return bool(file.new.language) and (is_typed or any(each.arguments is not None for each in in_fix))


def _types(definition: Definition) -> list[str]:
    """A signature without the names of its parameters, which no caller in a compiled language depends on."""
    return [word for word in re.findall(r"\w+|\S", definition.signature) if word not in definition.parameters]
