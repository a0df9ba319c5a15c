"""The arms of an experiment: every model with every scaffold and compaction."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from scaffoldbench import lookup
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.agent.scaffold_agent import Design
from scaffoldbench.config import Spec
from scaffoldbench.context.load import load_compactor
from scaffoldbench.errors import InputError
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.files import content_hash
from scaffoldbench.model.load import DEFAULT_MODEL, context_window, has_credentials, load_model
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.replay import Recording
from scaffoldbench.model.settings import settings_of
from scaffoldbench.record.manifest import ArmInfo
from scaffoldbench.reference.models import Nothing, Reference
from scaffoldbench.sandbox.protocol import Sandbox
from scaffoldbench.task.task import Task


class TrialContext(NamedTuple):
    """What a built-in model may know of its trial."""

    task: Task
    attempt: int
    sandbox: Sandbox


@dataclass(frozen=True)
class ModelChoice:
    spec: str
    builtin: Callable[[TrialContext], Model] | None = None
    """Makes the model for one trial. `None` for a real one, which the host that has the key loads."""
    source_hash: str = ""

    @property
    def is_real(self) -> bool:
        return self.builtin is None


@dataclass(frozen=True)
class Arm:
    info: ArmInfo
    model: ModelChoice
    design: Design


def arms_of(experiment: Experiment, tasks: Sequence[Task], *, keys_are_remote: bool) -> list[Arm]:
    models = _models(experiment, tasks, keys_are_remote)
    scaffolds = [Scaffold.load(text) for text in experiment.scaffolds]
    strategies = [(str(Spec.parse(text)), load_compactor(text)) for text in experiment.compactions]
    arms: dict[str, Arm] = {}
    for model, scaffold, (compaction, strategy) in itertools.product(models, scaffolds, strategies):
        window = experiment.context_window or (context_window(model.spec) if model.is_real else None)
        strategy.check(model.spec, window)
        content = {
            "model": model.spec,
            "model_source": model.source_hash,
            "scaffold": scaffold.content,
            "compaction": strategy.content,
            "context_window": window,
            "limits": experiment.limits.model_dump(),
            "plant_instruction": experiment.plant_instruction,
        }
        info = ArmInfo(
            id=content_hash(content),
            label=label(scaffold.name, compaction, model.spec if len(models) > 1 else ""),
            model=model.spec,
            scaffold=scaffold.name,
            compaction=compaction,
            measures_model=model.is_real,
            content=content,
        )
        _refuse_twin(info, [arm.info for arm in arms.values()])
        design = Design(scaffold, strategy, experiment.limits, window, experiment.plant_instruction)
        arms[info.id] = Arm(info, model, design)
    return list(arms.values())


def label(scaffold: str, compaction: str, model: str) -> str:
    return scaffold + (f"+{compaction}" if compaction != "none" else "") + (f"@{model}" if model else "")


def _refuse_twin(new: ArmInfo, others: Sequence[ArmInfo]) -> None:
    for other in others:
        if other.id == new.id and other.names != new.names:
            raise InputError(f"`{other.label}` and `{new.label}` are the same arm in all but name. Drop one.")
        if other.id != new.id and other.names == new.names:
            raise InputError(f"Two different arms are both called `{new.label}`. Rename a scaffold's file.")


def _models(experiment: Experiment, tasks: Sequence[Task], keys_are_remote: bool) -> list[ModelChoice]:
    specs = experiment.models or [DEFAULT_MODEL if keys_are_remote or has_credentials() else "reference"]
    choices = []
    for spec in dict.fromkeys(specs):
        if builtin := _builtin(spec, tasks):
            choices.append(builtin)
        else:
            choices += map(_real, [f"{spec}:effort={effort}" for effort in experiment.efforts] or [spec])
    return choices


def _builtin(spec: str, tasks: Sequence[Task]) -> ModelChoice | None:
    if spec == "reference":
        return ModelChoice(spec, lambda trial: Reference(trial.task, trial.sandbox))
    if spec == "nothing":
        return ModelChoice(spec, lambda trial: Nothing())
    if not spec.startswith("replay/"):
        return None
    recording = Recording(Path(spec.removeprefix("replay/")))
    recording.require(task.id for task in tasks)
    return ModelChoice(spec, lambda trial: recording.for_task(trial.task.id, trial.attempt), recording.hash)


def _real(text: str) -> ModelChoice:
    spec = Spec.parse(text)
    if settings_of(text):
        return ModelChoice(str(spec))
    load_model(text)  # a name that is wrong is refused here, before any sandbox
    return ModelChoice(str(spec), source_hash=lookup.user_code_hash(spec.name))
