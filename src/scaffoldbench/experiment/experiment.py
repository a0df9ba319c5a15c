"""Reading an experiment's file, and applying the options that override it."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from scaffoldbench import lookup
from scaffoldbench.analysis.settings import EarlyStop, GateRules
from scaffoldbench.config import Config, Spec, load_toml, merge, read_toml, validate
from scaffoldbench.experiment.released import is_released
from scaffoldbench.record.manifest import Limits
from scaffoldbench.task.select import Selection

DEFAULT_EXPERIMENT = "smoke"
MAX_ATTEMPTS = 1000
MAX_ARMS = 10_000

_ID_KEYS = {"ids", "ids_from"}
"""Two ways to say one thing, so an option for either overrides both."""


def _expand(choices: object) -> object:
    """`{name = "mask", keep = [5, 10]}` means `mask:keep=5` and `mask:keep=10`."""
    if isinstance(choices, str | dict):
        choices = [choices]
    if not isinstance(choices, list | tuple):
        return choices
    _check_arms(sum(map(_combinations, choices)), "its values")
    return [spec for choice in choices for spec in (_grid(choice) if isinstance(choice, dict) else [choice])]


def _combinations(choice: object) -> float:
    values = choice.values() if isinstance(choice, dict) else ()
    return math.prod(float(len(value) or 1) for value in values if isinstance(value, list))


def _check_arms(count: float, what: str) -> None:
    if count > MAX_ARMS:
        shown = f"{count:,.0f}" if count < 1e12 else "over a trillion"
        raise ValueError(
            f"{what} make {shown} arms, more than the limit of {MAX_ARMS:,}. "
            "List fewer, or split the experiment."
        )


def _grid(table: dict[str, Any]) -> list[str]:
    if "name" not in table:
        raise ValueError('a table needs a `name`, as in { name = "mask", keep = [5, 10] }.')
    axes = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
    if empty := [key for key, values in axes.items() if not values]:
        raise ValueError(f"`{empty[0]}` lists no values. Add one, or remove it.")
    names = axes.pop("name")
    return [
        str(Spec(name, dict(zip(axes, map(_spell, values), strict=True))))
        for name, *values in itertools.product(names, *axes.values())
    ]


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


Choices = Annotated[tuple[str, ...], BeforeValidator(_expand)]


class Experiment(Config):
    """The keys of an experiment's file."""

    name: str = "experiment"
    """Begins the name of each run's folder. By default, the file's name."""
    description: str = ""
    tasks: str = "starter"
    select: Selection = Field(default_factory=Selection)
    scaffolds: Choices = Field(default=("str_replace",), min_length=1)
    compactions: Choices = Field(default=("none",), min_length=1)
    models: Choices = ()
    """With none named: the default model if there is a key, else `reference`."""
    efforts: Choices = ()
    k: int = Field(default=1, gt=0, le=MAX_ATTEMPTS)
    context_window: int | None = Field(default=None, gt=0)
    share_prefix: bool = False
    plant_instruction: bool = False
    max_cost_usd: float = Field(default=25, gt=0)
    """For the whole run. `limits` has the ceiling for one trial."""
    runner: str = "auto"
    limits: Limits = Field(default_factory=Limits)
    early_stop: EarlyStop | None = None
    gate: GateRules = Field(default_factory=GateRules)
    _built_in_file: Path | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _has_few_enough_arms(self) -> Self:
        axes = ("models", "efforts", "scaffolds", "compactions")
        sizes = {axis: size for axis in axes if (size := len(set(getattr(self, axis)))) > 1}
        _check_arms(math.prod(sizes.values()), " x ".join(f"{size:,} {axis}" for axis, size in sizes.items()))
        return self

    @property
    def built_in_file(self) -> Path | None:
        """The file that it was read from, if that is a built-in one which the user has not edited."""
        return self._built_in_file

    def chosen_by_user(self) -> dict[str, object]:
        """The settings of every arm that the user has changed from the defaults or the built-in file."""
        usual = _arm_settings(
            load_toml(Experiment, self.built_in_file) if self.built_in_file else Experiment()
        )
        return {key: value for key, value in _arm_settings(self).items() if value != usual[key]}


def _arm_settings(experiment: Experiment) -> dict[str, object]:
    limits = {f"limits.{key}": value for key, value in experiment.limits}
    return {**limits, **experiment.model_dump(include={"context_window", "plant_instruction"})}


def load_experiment(name: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Experiment:
    path = lookup.find("evals", str(name or DEFAULT_EXPERIMENT))
    data = {"name": path.stem, **read_toml(path)}
    validate(Experiment, data, path)
    overrides = dict(overrides or {})
    if overrides.get("tasks", data.get("tasks")) != data.get("tasks"):
        # The file's selection names tasks of its own data set.
        data.pop("select", None)
    elif isinstance(select := overrides.get("select"), Mapping) and select.keys() & _ID_KEYS:
        data["select"] = {key: value for key, value in data.get("select", {}).items() if key not in _ID_KEYS}
    experiment = validate(Experiment, merge(data, overrides), "options")
    experiment = experiment.model_copy(update={"select": experiment.select.with_ids_read()})
    experiment._built_in_file = path if is_released(path) else None
    return experiment
