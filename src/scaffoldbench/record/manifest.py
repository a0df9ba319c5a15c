"""The schema of `run.json`, which records everything that went into a run."""

import copy
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import Field, field_validator

from scaffoldbench.config import Config
from scaffoldbench.record import migrations
from scaffoldbench.record.base import Record
from scaffoldbench.record.model_names import without_price

FORMAT_VERSION = 2
MAX_TRIALS = 1_000_000
IMPORT_WARNINGS = "import_warnings"
"""The key in an imported run's `experiment` of the sentences that say what its scores leave out."""


class Limits(Config):
    """What one trial may use. Reaching a limit ends the trial, which is graded and counts."""

    max_steps: int = Field(default=100, gt=0)
    max_tokens: int = Field(default=10_000_000, gt=0)
    """All four counts of every call, summed."""
    max_seconds: float = Field(default=1800, gt=0)
    """Waiting on a rate limit or an outage is not counted."""
    max_cost_usd: float = Field(default=3, gt=0)
    command_seconds: float = Field(default=120, gt=0)
    """A command that takes longer is killed, and the trial goes on."""


class PriceRecord(Record):
    """The price of a model that has none in its name."""

    source: str
    rates: str = ""
    """Empty for the installed table's. A resume that finds other rates prices the calls again."""
    guessed: tuple[str, ...] = ()
    """The cache rates that the source does not give."""


class ArmInfo(Record):
    """An arm, as a run or a baseline stores it. `experiment/identity.py` explains its hashes."""

    id: str
    """The key of its trials in this run."""
    label: str
    model: str = ""
    scaffold: str = ""
    compaction: str = "none"
    measures_model: bool = True
    """False for `reference`, `nothing`, `gold` and replays, which check the harness."""
    content: dict[str, Any] = Field(default_factory=dict)
    """Its resolved scaffold, parameters and limits, for saying how two arms differ."""
    behaviour_hash: str = ""
    """The same as `id`, except in an arm that release 0.1.0 began, or an imported one."""
    user_hash: str = ""
    """Of what the user chose, which an upgrade does not change."""
    prices: dict[str, PriceRecord] = Field(default_factory=dict)
    """By model. Prices are no part of any hash."""

    @field_validator("content")
    @classmethod
    def _migrate(cls, content: dict[str, Any]) -> dict[str, Any]:
        try:
            return migrations.upgraded_arm_content(content)
        except (AttributeError, TypeError) as error:
            raise ValueError("it is damaged. Restore the file.") from error

    @property
    def summariser(self) -> str | None:
        """The model that its output filter names, if any."""
        return self.content.get("scaffold", {}).get("output", {}).get("model") or None

    @property
    def models(self) -> list[str]:
        """Its own, then its summariser or the others that an outside agent may call."""
        listed = self.content.get("scaffold", {}).get("agent", {}).get("models", ())
        return list(filter(None, (self.model, self.summariser, *listed)))

    @property
    def billed_models(self) -> list[str]:
        """`models`, and the one that a built-in compaction strategy summarises with."""
        strategy = self.content.get("compaction", {})
        given = {} if "source" in strategy else strategy.get("parameters", {})
        if not (model := given.get("model")):
            return self.models
        return [*self.models, f"{model}:effort={given['effort']}" if given.get("effort") else model]

    def with_prices(self, models: Mapping[str, str]) -> Self:
        """`models` maps names without a price to names with one."""
        content = copy.deepcopy(self.content)
        for table in (content, content.get("scaffold", {}).get("output", {})):
            if table.get("model"):
                table["model"] = models.get(without_price(table["model"]), table["model"])
        if listed := content.get("scaffold", {}).get("agent", {}).get("models"):
            listed[:] = (models.get(without_price(name), name) for name in list(listed))
        return self.model_copy(update={"model": content.get("model", self.model), "content": content})

    @property
    def unpriced_content(self) -> dict[str, Any]:
        names = (without_price(model) for model in self.models)
        return self.with_prices({name: name for name in names}).content

    @property
    def names(self) -> tuple[str, str, str]:
        """What pairs this arm with its counterpart in another run."""
        return self.scaffold or self.label, self.compaction, without_price(self.model)


class TaskInfo(Record):
    """A task, as a run stores it."""

    id: str
    hash: str = ""
    """Empty for a task that was imported by its id alone."""
    agent_hashes: dict[str, str] = Field(default_factory=dict)
    """Of what the agent sees, by key. Format 1 has only `hash`."""
    grading_hashes: dict[str, str] = Field(default_factory=dict)
    """Of how it is graded, by key."""
    repo: str = ""
    category: str = ""
    difficulty: str = ""
    gold_files: tuple[str, ...] = ()
    image_id: str | None = None


class ImagePin(Record):
    """The image that one version of a task ran in."""

    task_id: str
    task_hash: str
    image_id: str


class Manifest(Record):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    name: str
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    k: int = Field(default=1, le=MAX_TRIALS)
    arms: tuple[ArmInfo, ...]
    replaced_arms: tuple[ArmInfo, ...] = ()
    """Earlier versions of the arms. Their trials count again if the user changes an arm back."""
    tasks: tuple[TaskInfo, ...]
    """In the planned order."""
    chosen_by_id: tuple[str, ...] = ()
    """The tasks that an arm was given only because a list of ids named them."""
    task_commits: dict[str, str] = Field(default_factory=dict)
    """For tasks from a git address, the commit that each `URL@REVISION` meant. A resume uses it."""
    experiment: dict[str, Any] = Field(default_factory=dict)
    limits: dict[str, Any] = Field(default_factory=dict)
    runner: dict[str, Any] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    stopped_early: dict[str, Any] | None = None
    """Set when a sequential test decided before every trial had run. Ordinary intervals do not hold then."""
    merged_from: tuple[str, ...] = ()
    """For a run that `import` merged from others, the name and starting time of each."""

    @property
    def all_arms(self) -> tuple[ArmInfo, ...]:
        return *self.arms, *self.replaced_arms

    @property
    def is_imported(self) -> bool:
        return "imported" in self.experiment

    def with_images(self, pins: Iterable[ImagePin]) -> Self:
        if not (images := {(pin.task_id, pin.task_hash): pin.image_id for pin in pins}):
            return self
        tasks = tuple(
            task.model_copy(update={"image_id": images.get((task.id, task.hash), task.image_id)})
            for task in self.tasks
        )
        return self.model_copy(update={"tasks": tasks, "format_version": FORMAT_VERSION})

    def without_conclusion(self, why: str) -> Self:
        """An early stop still biases the trials that ran, so only what it concluded is withdrawn."""
        if not self.stopped_early:
            return self
        conclusion = f"The run stopped early, but its conclusion no longer holds: {why}."
        return self.model_copy(update={"stopped_early": {**self.stopped_early, "conclusion": conclusion}})
