"""Naming the arms of imported trials."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from scaffoldbench.files import content_hash
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.record.model_names import is_builtin

# What harnesses call their files and folders in every run, so that it says nothing of the arm.
_STOCK_NAME = re.compile(
    r"((all|per|instance|run|eval|final|output)[_.-])*"
    r"(results?|report|details|summary|preds|predictions|logs|trajs|outputs)",
    re.IGNORECASE,
)


def model_arm(model: str) -> ArmInfo:
    """The arm of a source that names a model or a system, and no agent."""
    return ArmInfo(
        id=content_hash("official logs", model),
        label=model,
        model=model,
        measures_model=not is_builtin(model),
    )


def agent_arm(agent: str, model: str) -> ArmInfo:
    return ArmInfo(
        id=content_hash("trajectories", agent, model),
        label=f"{agent} {model}".strip(),
        model=model,
        scaffold=agent,
        measures_model=not is_builtin(model),
    )


def named_arm(name: str, arms: Sequence[ArmInfo]) -> ArmInfo:
    """One arm in place of all these, which has the model and scaffold of most of them."""
    changes = {"id": content_hash("named", name), "label": name}
    return commonest(arms).model_copy(
        update=changes | {"measures_model": all(a.measures_model for a in arms)}
    )


def commonest(arms: Sequence[ArmInfo]) -> ArmInfo:
    counts = Counter(arm.id for arm in arms)
    return max(arms, key=lambda arm: counts[arm.id])


def own_name(path: Path) -> str:
    """A file's stem or a folder's name. Empty if it is one that every run has, such as `results`."""
    name = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    return "" if _STOCK_NAME.fullmatch(name) else name


def home_of(path: Path) -> Path:
    """The folder of the run that a file or a folder belongs to."""
    folder = path if path.is_dir() else path.parent
    return folder if own_name(folder) else folder.parent


def labels_from_paths(paths: Iterable[Path]) -> dict[Path, str]:
    """Labels for sources that name no arm: the end of each path, and as much of it as tells them apart."""
    parts = {}
    for path in paths:
        file = [name] if path.is_file() and (name := own_name(path)) else []
        parts[path] = (*home_of(path).parts, *file)

    def label(own: tuple[str, ...]) -> str:
        others = set(parts.values()) - {own}
        sizes = (n for n in range(1, len(own)) if all(other[-n:] != own[-n:] for other in others))
        return "/".join(own[-next(sizes, len(own)) :])

    return {path: label(own) for path, own in parts.items()}


def lookalikes(arms: Iterable[ArmInfo]) -> list[list[str]]:
    """The labels of arms that differ only in how they spell the model: its provider, case or date."""
    groups = defaultdict(list)
    for arm in arms:
        model = re.split(r"/|__", arm.model.casefold())[-1]
        model = re.sub(r"[\W_]", "", re.sub(r"[-@](\d{4}-?\d\d-?\d\d|latest)$", "", model))
        groups[arm.scaffold if arm.scaffold != arm.label else "", arm.compaction, model].append(arm)
    return [[arm.label for arm in group] for group in groups.values() if len({a.model for a in group}) > 1]
