"""A scaffold's file, and how one extends another."""

import re
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from scaffoldbench import lab
from scaffoldbench.config import Config, Spec, read_toml, validate
from scaffoldbench.context.gate import GateSettings
from scaffoldbench.errors import InputError
from scaffoldbench.navigation.repomap import MapSettings


class ToolEntry(Config):
    use: str | None = None
    """A built-in's name, `module:attr` or `file.py:attr`. By default, the name that the model sees."""
    enabled: bool = True
    description: str = ""
    parameters: dict[str, str] = Field(default_factory=dict)
    """Descriptions of the arguments."""
    hide: tuple[str, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)


class ScaffoldSettings(Config):
    description: str = ""
    extends: str | None = None
    system: str = ""
    task: str = "{{ statement }}"
    tools: dict[str, ToolEntry] = Field(default_factory=dict)
    output: GateSettings = Field(default_factory=GateSettings)
    repomap: MapSettings | None = None

    @field_validator("tools")
    @classmethod
    def _names_suit_providers(cls, tools: dict[str, ToolEntry]) -> dict[str, ToolEntry]:
        for name in tools:
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                raise ValueError(f"`{name}` is no tool name. Use up to 64 letters, digits, `_` and `-`.")
        return tools


def read_scaffold(spec: Spec) -> tuple[Path, ScaffoldSettings]:
    """The file that `spec` names, over what it extends, under parameters like `repomap.tokens=1024`."""
    path = lab.find("scaffolds", spec.name)
    data = _read_with_ancestors(path, ())
    for dotted_key, text in spec.parameters.items():
        value: Any = text
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        data = _merge(data, value)
    return path, validate(ScaffoldSettings, data, f"scaffold `{spec}`" if spec.parameters else path)


def _read_with_ancestors(path: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    if any(map(path.samefile, descendants)):
        circle = " -> ".join(map(str, (*descendants, path)))
        raise InputError(f"{path}: `extends` goes in a circle ({circle}). Remove one of them.")
    data = read_toml(path)
    settings = validate(ScaffoldSettings, data, path)
    for name, entry in settings.tools.items():
        if entry.use:
            data["tools"][name]["use"] = _anchored(entry.use, path.parent)
    if settings.extends is None:
        return data
    sibling = path.with_name(f"{Path(settings.extends).stem}.toml")
    try:
        use_sibling = sibling.exists() and not sibling.samefile(path) and "/" not in settings.extends
        parent = sibling if use_sibling else lab.find("scaffolds", settings.extends, skip=path)
    except InputError as error:
        raise InputError(f"{path}: `extends`: {error}") from error
    return _merge(_read_with_ancestors(parent, (*descendants, path)), data)


def _anchored(reference: str, folder: Path) -> str:
    """`file.py:attr` means the file beside the scaffold that wrote it, whoever extends that."""
    location = reference.rpartition(":")[0]
    return str(folder / reference) if location.endswith(".py") and (folder / location).exists() else reference


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged
