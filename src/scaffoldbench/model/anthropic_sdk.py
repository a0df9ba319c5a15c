"""Loads only the HTTP client of the Anthropic SDK.

`import anthropic` defines thousands of classes for endpoints that we never call, which takes longer than a
short trial. The same files are loaded here under another package name, without the package's `__init__`, so
the real package is untouched for anyone else who imports it.
"""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from scaffoldbench.startup import import_quickly

_ALIAS = "_anthropic_client"
_NAMES = {
    "_client": ("Anthropic", "Stream", "Timeout"),
    "_base_client": ("DefaultHttpxClient",),
    "_exceptions": ("APIError", "APIConnectionError", "APIStatusError"),
}

_loading = threading.Lock()


def anthropic_client_module() -> ModuleType:
    """A module with the SDK's names that we use. It is the whole SDK if a release has moved one of them."""
    with _loading:
        return _client_module()


@cache
def _client_module() -> ModuleType:
    spec = importlib.util.find_spec("anthropic")
    if not spec or os.environ.get("ANTHROPIC_LOG"):  # the package's `__init__` sets up its log
        return import_quickly("anthropic")
    package = sys.modules[_ALIAS] = ModuleType(_ALIAS)
    package.__path__ = list(spec.submodule_search_locations or ())
    # The optional transport for asyncio then counts as not installed.
    sys.modules[f"{_ALIAS}._vendor.httpx_aiohttp"] = None  # type: ignore[assignment]
    try:
        # These two import all those classes, and are needed only for an error or for the SDK's own tracing.
        with (
            _deferred("_error_classes", "make_status_error"),
            _deferred("lib._tracing", "finish_api_call_span") as tracing,
        ):
            vars(tracing)["OpenTelemetryConfig"] = _load("lib._tracing._config").OpenTelemetryConfig
            for module, names in _NAMES.items():
                vars(package).update({name: getattr(_load(module), name) for name in names})
    except (ImportError, AttributeError):
        return import_quickly("anthropic")
    return package


def _load(module: str) -> ModuleType:
    return import_quickly(f"{_ALIAS}.{module}")


@contextmanager
def _deferred(module: str, function: str) -> Iterator[ModuleType]:
    """Whoever imports the function meanwhile gets one that imports its module when it is called."""
    name = f"{_ALIAS}.{module}"

    def call(*arguments: Any, **keywords: Any) -> Any:
        return getattr(importlib.import_module(name), function)(*arguments, **keywords)

    if not (spec := importlib.util.find_spec(name)):
        raise ImportError(name)
    placeholder = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(placeholder)[function] = call
    try:
        yield placeholder
    finally:
        del sys.modules[name]
