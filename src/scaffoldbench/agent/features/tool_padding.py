"""Plausible tools that no task needs, to measure what a bloated tool set does."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.record.messages import Observation, ToolSpec
from scaffoldbench.tools.protocol import ToolError, Workspace

_SERVICES = {
    "calendar": ("event", "invitation", "room", "reminder", "agenda"),
    "crm": ("contact", "deal", "company", "lead", "quote"),
    "billing": ("invoice", "refund", "coupon", "subscription", "payout"),
    "chat": ("channel", "message", "poll", "reaction", "bookmark"),
    "helpdesk": ("ticket", "macro", "survey", "article", "queue"),
    "mail": ("draft", "label", "filter", "signature", "campaign"),
    "people": ("employee", "timesheet", "vacancy", "review", "expense"),
    "shop": ("order", "product", "shipment", "supplier", "warehouse"),
    "travel": ("booking", "flight", "hotel", "receipt", "visa"),
    "video": ("meeting", "recording", "transcript", "webinar", "playlist"),
}
_PARAMETERS = {
    "id": {"type": "string", "description": "The identifier of the {thing}, as a listing gives it."},
    "fields": {"type": "object", "description": "The values to set on the {thing}, by field name."},
    "query": {"type": "string", "description": "Words to look for in each {thing}'s title and notes."},
    "limit": {"type": "integer", "description": "The most results to return, from 1 to 100."},
    "notify": {"type": "boolean", "description": "Whether to notify those who follow the {thing}."},
    "account": {"type": "string", "description": "The {service} account. By default, the current one."},
}
_ACTIONS = {
    "list": ("List each {thing} in the {service} service that matches, newest first.", "query limit"),
    "create": ("Create a new {thing} in the {service} service, and get its identifier.", "fields notify"),
    "get": ("Get one {thing} from the {service} service, with all its fields and its history.", "id"),
    "update": ("Change one {thing} in the {service} service. Fields left out stay.", "id fields notify"),
    "archive": ("Archive one {thing} in the {service} service. It can be restored for 30 days.", "id notify"),
}

MAX_PADDING = sum(map(len, _SERVICES.values())) * len(_ACTIONS)


@dataclass(frozen=True)
class _Unconnected:
    parameters: dict[str, Any]

    def run(self, arguments: Mapping[str, Any], workspace: Workspace) -> Observation:
        raise ToolError("This service is not connected.", padding=True)


class ToolPadding(Feature):
    """Adds `count` tools that always fail."""

    def __init__(self, count: int) -> None:
        self._tool_defs = list(itertools.islice(_padding_tools(), count))

    def tools(self) -> list[ToolDef]:
        return self._tool_defs


def _padding_tools() -> Iterator[ToolDef]:
    """Always in the same order, so that a larger padding holds a smaller one."""
    for things in zip(*_SERVICES.values(), strict=True):
        for (service, thing), action in itertools.product(zip(_SERVICES, things, strict=True), _ACTIONS):
            description, parameters = _ACTIONS[action]
            names, words = [*parameters.split(), "account"], {"service": service, "thing": thing}
            properties = {
                name: {key: text.format(**words) for key, text in _PARAMETERS[name].items()} for name in names
            }
            schema = {"type": "object", "properties": properties, "required": names[:1]}
            name = f"{service}_{action}_{thing}"
            spec = ToolSpec(name=name, description=description.format(**words), parameters=schema)
            yield ToolDef(_Unconnected(schema), spec)
