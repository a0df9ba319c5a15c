"""The result of the token audit, as `audit --json` prints it. docs/audit.md defines the metrics."""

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
    """A suggested change to the scaffold, with the tokens and money that it would have saved."""

    action: str
    tokens: int
    cost_usd: float | None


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
    cleanups: list[Cleanup]


class Audit(Record):
    """The audit of a run."""

    arms: list[ArmAudit]
