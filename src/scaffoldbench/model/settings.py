"""What can follow a model's name: `anthropic/claude-sonnet-5-5:effort=high:cache=1h`."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from scaffoldbench.config import Config


class Rates(NamedTuple):
    """Dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


def parse_rates(text: Any) -> Rates:
    """`INPUT/OUTPUT[/CACHE_READ[/CACHE_WRITE]]`. Cached tokens cost what input does unless it says."""
    try:
        rates = [float(part) for part in str(text).split("/")]
    except ValueError:
        rates = []
    if not 2 <= len(rates) <= 4 or not all(0 <= rate < 1e6 for rate in rates):
        raise ValueError(
            "write dollars a million tokens as INPUT/OUTPUT[/CACHE_READ[/CACHE_WRITE]], such as 2/10/0.1/2.5."
        )
    return Rates(*rates, *[rates[0]] * (4 - len(rates)))


class ModelSettings(Config):
    max_tokens: int | None = Field(default=None, gt=0)
    """The longest reply, thinking included."""
    window: int | None = Field(default=None, gt=0)
    """The model's context window, where we do not know it."""
    price: Annotated[Rates, BeforeValidator(parse_rates)] | None = None
    timeout: float = Field(default=600, gt=0, le=3600)
    """Seconds of silence from the server after which an attempt is given up."""


class AnthropicSettings(ModelSettings):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    thinking: Literal["adaptive", "summarized", "disabled"] | Annotated[int, Field(ge=1024)] | None = None
    """Left to the model unless set. A number is a budget in tokens, for the models that take one."""
    cache: Literal["5m", "1h", "off"] = "5m"


class OpenAISettings(ModelSettings):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
