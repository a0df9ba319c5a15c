"""Skills: described in a line each, and loaded when the agent asks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.tool_def import ToolDef, function_tool
from scaffoldbench.config import Config, suggest, validate
from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash, read_text
from scaffoldbench.record.messages import Observation, Text
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.textfile import save

SKILL_TOOL = "skill"
MAX_SKILL_BYTES = 16 << 20

_MAIN_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)


class SkillSettings(Config):
    """A scaffold's `[skills]` table."""

    folders: tuple[Path, ...] = Field(min_length=1)
    """Each is a skill, or holds skills."""
    description: str = "Load a skill's instructions. Do so before you start on work that a skill describes."


class _FrontMatter(BaseModel):
    """Other programs keep keys of their own here, so unknown ones pass."""

    model_config = ConfigDict(defer_build=True)  # its pattern takes 50 ms to compile

    name: str = Field(pattern=r"^\w[\w.-]{0,63}$")
    description: str = Field(pattern=r"\S")


@dataclass(frozen=True)
class Skill:
    """One skill's folder, as read."""

    name: str
    description: str
    body: str
    files: dict[str, bytes]


class Skills(Feature):
    """Lists the skills in the system prompt, and adds the `skill` tool."""

    def __init__(self, settings: SkillSettings, source: str) -> None:
        self._description = settings.description
        self._skills: dict[str, Skill] = {}
        self.files = []
        for folder in settings.folders:
            found = sorted(folder.glob(_MAIN_FILE)) or sorted(folder.glob(f"*/{_MAIN_FILE}"))
            if not found:
                raise InputError(
                    f"{source}: {folder} holds no {_MAIN_FILE}, nor a folder with one. Check it."
                )
            for path in found:
                if (skill := _read_skill(path)).name in self._skills:
                    raise InputError(f"{path}: another skill is called `{skill.name}` too. Rename one.")
                self._skills[skill.name] = skill
                self.files += [path, *(path.parent / name for name in skill.files)]

    def content(self, *, for_id: bool) -> object:
        return [
            [name, content_hash(skill.description, skill.body, list(skill.files), *skill.files.values())]
            for name, skill in self._skills.items()
        ]

    def on_start(self) -> None:
        self.agent.trace.note("skills_offered", names=list(self._skills))

    def system(self) -> Iterator[Text]:
        lines = "\n".join(f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        yield Text(text=f"Skills that `{SKILL_TOOL}` can load:\n{lines}", segment="skill_descriptions")

    def tools(self) -> Iterator[ToolDef]:
        tool_def = function_tool(SKILL_TOOL, self._description, self._load, read_only=True)
        tool_def.spec.parameters["properties"]["name"]["enum"] = list(self._skills)
        yield tool_def

    def _load(self, workspace: Workspace, name: str) -> Observation:
        if not (skill := self._skills.get(name)):
            raise ToolError(f"There is no skill `{name}`. {suggest(name, self._skills)}")
        folder = f"{workspace.sandbox.tmpdir}/skills/{name}"
        for relative, data in skill.files.items():
            save(workspace, f"{folder}/{relative}", data)
        self.agent.trace.note("skill", name=name)
        files = f"\n\nIts files are in {folder}: {', '.join(skill.files)}." if skill.files else ""
        return Observation(text=skill.body + files, kind="skill", details={"name": name})


def _read_skill(path: Path) -> Skill:
    from scaffoldbench.yaml_parser import parse_yaml

    if not (parts := _FRONT_MATTER.fullmatch(read_text(path, limit=MAX_SKILL_BYTES))):
        raise InputError(f"{path}: it must begin with `name:` and `description:` between two `---` lines.")
    # Every value is text, so that a skill can be called `no` or `1.10`.
    fields = parse_yaml(f"\n{parts[1]}", path, all_text=True)
    named = {"name": path.parent.name, **fields} if isinstance(fields, dict) else fields
    header = validate(_FrontMatter, named, path)
    return Skill(header.name, " ".join(header.description.split()), parts[2].strip(), _bundled(path))


def _bundled(main: Path) -> dict[str, bytes]:
    paths = {path.relative_to(main.parent).as_posix(): path for path in sorted(main.parent.rglob("*"))}
    files = {
        name: path
        for name, path in paths.items()
        if path.is_file() and path != main and not re.search(r"(?:^|/)(?:\.|__pycache__/)", name)
    }
    if sum(path.stat().st_size for path in files.values()) > MAX_SKILL_BYTES:
        raise InputError(f"{main.parent}: a skill's files may take {MAX_SKILL_BYTES >> 20} MiB. Trim them.")
    try:
        return {name: path.read_bytes() for name, path in files.items()}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Check it.") from error
