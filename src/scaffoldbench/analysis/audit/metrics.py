"""The result of the token audit, as `audit --json` prints it. docs/audit.md defines the metrics."""

from pydantic import Field

from scaffoldbench.record.base import Record
from scaffoldbench.record.messages import Segment
from scaffoldbench.record.usage import Usage


class Source(Record):
    """The tokens that came from one tool, or from one program run in the shell."""

    name: str
    calls: int
    tokens_returned: int
    input_tokens: int
    """The tokens of its results, counted once for every request that contained them."""
    cost_usd: float | None


class Category(Record):
    """The input tokens spent on one category of tasks."""

    name: str
    trials: int
    input_tokens: int


class Compactions(Record):
    """How often an arm compacted its context, what that lost, and what the summariser cost."""

    count: int
    trials: int
    compression_ratio: float | None
    string_survival: float | None
    refetches: int
    thinking_dropped: int
    forced: int | None
    """How many the window forced past the strategy's settings. `None` if a trace does not say."""
    last_resorts: int
    summarisers: dict[str, int]
    """How many summaries each model, or `extractive`, wrote."""
    summariser_failures: int
    summariser_usage: Usage
    summariser_cost_usd: float | None


class Cleanup(Record):
    """A suggested change to an arm, with the input tokens and the money that it would have saved, net."""

    action: str
    tokens: int
    cost_usd: float | None
    share: float
    """Of the arm's cost. Without a price, tokens are weighed at usual rates."""
    risk: str
    trials: int
    """How many trials it was worked out from. If those are a sample, it is scaled to all."""
    scaffold_parameters: dict[str, str]
    model_parameters: dict[str, str]
    compaction: str | None
    command: str | None = None
    """Runs the arm with the change and without. `None` where the change is not ours to make."""

    @property
    def is_a_setting(self) -> bool:
        return bool(self.scaffold_parameters or self.model_parameters or self.compaction)


class FixedTokens(Record):
    """The mean tokens that a call of the main agent sends before any turn of its own."""

    prefix: float
    repo_map: float
    task: float
    """The rest of the opening messages."""
    total: float


class ArmAudit(Record):
    """The audit metrics of one arm."""

    arm: str
    trials: int
    calls: int
    input_tokens: int
    segments: dict[Segment, int]
    prefix_tax: float
    relevance_density: float | None
    retention_integral: float
    cache_hit_rate: float
    repo_map_tokens: int
    """The part of the segment `retrieved_code` that is a repo map."""
    fixed_tokens: FixedTokens
    cache_miss_tokens: int
    """Sent unchanged since the call before, and yet not read from the cache."""
    cache_miss_usd: float | None
    """What those cost beyond a cache read."""
    usage: Usage
    cost_usd: float | None
    estimated: bool
    """Whether some token counts are estimates, because the provider reported none."""
    cache_rate_guessed: bool
    by_tool: list[Source]
    by_command: list[Source]
    by_category: list[Category]
    tools_defined: list[str]
    tools_called: list[str]
    peak_tokens: int
    context_window: int | None
    peak_use: float | None
    read_utilisation: float | None
    read_coverage_on_failures: float | None
    failures_with_gold_files: int
    repeated_calls: int
    loop_rate: float
    turns_to_first_edit: float | None
    alerts: int
    offloaded: int
    recalls: int
    compactions: Compactions
    own_loop: bool
    """False for an outside agent or an imported one, whose scaffold and compaction are not ours to set."""
    cleanups: list[Cleanup]


class Audit(Record):
    """The audit of a run."""

    arms: list[ArmAudit]
    is_sample: bool = Field(default=False, exclude=True)
    """Whether only some of the trials were read, as for a page."""
