"""From what a user writes after `--model` to a `Model`."""

import inspect
import os
from pathlib import Path
from typing import cast

from scaffoldbench.config import Spec, suggest, validate
from scaffoldbench.errors import InputError
from scaffoldbench.lab import import_object, is_reference
from scaffoldbench.model.prices import listing
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.settings import AnthropicSettings, ModelSettings, OpenAISettings

DEFAULT_MODEL = "anthropic/claude-sonnet-5-5"

_SETTINGS: dict[str, type[ModelSettings]] = {"anthropic": AnthropicSettings, "openai": OpenAISettings}
_ANTHROPIC_CREDENTIALS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_FEDERATION_RULE_ID",
)


def load_model(spec: str) -> Model:
    """Quick, and makes no request: a client imports its SDK at the first call, or in `warm_up`."""
    settings = model_settings(spec)
    if isinstance(settings, AnthropicSettings):
        from scaffoldbench.model.anthropic import AnthropicModel

        if not has_credentials():
            raise InputError(
                f"`{spec}` needs a key. Set ANTHROPIC_API_KEY (to anything, for a local server that "
                "checks none), or use `--model reference` to try the harness without one."
            )
        return AnthropicModel(Spec.parse(spec), settings)
    if isinstance(settings, OpenAISettings):
        from scaffoldbench.model.openai import OpenAIModel

        if not _is_set("OPENAI_API_KEY") and not _is_set("OPENAI_BASE_URL"):
            raise InputError(
                f"`{spec}` needs a server. Set OPENAI_BASE_URL to one, such as http://localhost:8000/v1, "
                "or OPENAI_API_KEY to use OpenAI's."
            )
        return OpenAIModel(Spec.parse(spec), settings)
    return _users_model(Spec.parse(spec))


def model_settings(spec: str) -> ModelSettings | None:
    """Check a name and its parameters without needing a key. `None` for a user's own model."""
    parsed = Spec.parse(spec)
    provider, _, model_id = parsed.name.partition("/")
    if provider in _SETTINGS and model_id:
        return validate(_SETTINGS[provider], parsed.parameters, f"model `{spec}`")
    if is_reference(parsed.name) and (not model_id or ".py:" in parsed.name):
        return None
    known = [f"{name}/{model_id or 'ID'}" for name in _SETTINGS] + ["reference", "nothing", "replay/PATH"]
    hint = suggest(parsed.name, known)
    if parsed.name.startswith(("claude", "gpt")):
        hint = f"Did you mean `{'anthropic' if parsed.name.startswith('claude') else 'openai'}/{spec}`?"
    raise InputError(f"There is no model `{spec}`. {hint}")


def has_credentials() -> bool:
    """Whether the Anthropic SDK would find a key or a profile. It takes seconds to import, so we look."""
    folder = Path(os.environ.get("ANTHROPIC_CONFIG_DIR") or Path.home() / ".config" / "anthropic")
    return any(map(_is_set, _ANTHROPIC_CREDENTIALS)) or any(folder.glob("configs/*.json"))


def context_window(spec: str) -> int | None:
    if Spec.parse(spec).name.partition("/")[0] not in _SETTINGS:
        return None
    if (settings := model_settings(spec)) and settings.window:
        return settings.window
    listed = listing(spec)
    return listed.context_window if listed else None


def _is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())


def _users_model(spec: Spec) -> Model:
    found = import_object(spec.name)
    if inspect.isclass(found) or inspect.isroutine(found):
        try:
            found = found(**spec.parameters)
        except Exception as error:
            raise InputError(f"`{spec}` cannot be made: {type(error).__name__}: {error}") from error
    elif spec.parameters:
        raise InputError(f"`{spec.name}` is an object, which takes no parameters. Name its class instead.")
    if not isinstance(getattr(found, "name", None), str) or not callable(getattr(found, "complete", None)):
        raise InputError(f"`{spec}` is not a model. Give it a `name` and `complete(request, cancel)`.")
    return cast(Model, found)
