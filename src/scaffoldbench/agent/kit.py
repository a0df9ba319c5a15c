"""One agent's prompts and tools, with its scaffold's features at work on them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from scaffoldbench.agent.features.base import REFUSED_BY, Feature, Proceed
from scaffoldbench.agent.offers import Offer
from scaffoldbench.config import suggest
from scaffoldbench.record.messages import Message, Observation, Request, Text, ToolCall, ToolResult
from scaffoldbench.sandbox.protocol import SandboxBroken
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.textfile import relative_path


class Kit:
    def __init__(
        self, system: str, offers: Mapping[str, Offer], features: Sequence[Feature], workspace: Workspace
    ) -> None:
        self.offers = dict(offers)
        self.features = features
        self._system = [Text(text=system.strip())] if system.strip() else []
        self._workspace = workspace
        self._begun: list[Feature] = []

    def begin(self, task: str) -> Message:
        """Set everything up, and return the opening message."""
        for feature in self.features:
            feature.begin()
            self._begun.append(feature)
            self.offers |= {offer.spec.name: offer for offer in feature.tools()}
            self._system += feature.system()
        for offer in self.offers.values():
            if offer.prepare:
                offer.prepare(self._workspace)
        added = (text for feature in self.features for text in feature.opening())
        return Message(role="user", blocks=(Text(text=task), *added))

    def finish(self) -> None:
        for feature in reversed(self._begun):
            with suppress(SandboxBroken):
                feature.finish()

    def request(self, history: Iterable[Message]) -> Request:
        offers = self.on_offer()
        written = (Text(text=o.spec.description, segment="tool_definitions") for o in offers if o.is_written)
        specs = tuple(offer.spec for offer in offers if not offer.is_written)
        return Request.model_construct(
            system=(*self._system, *written), tools=specs, messages=tuple(history), options={}
        )

    def on_offer(self) -> list[Offer]:
        return [offer for offer in self.offers.values() if not self._withheld(offer)]

    def calls_in(self, reply: Message) -> list[ToolCall]:
        """The reply's actions. Those in its text come first, as the text does."""
        written = [call for o in self.offers.values() if o.is_written for call in o.calls_in(reply.text)]
        return written + reply.calls

    def may_write(self, call: ToolCall) -> bool:
        return not self.offers[call.name].read_only

    def run(self, call: ToolCall) -> Observation:
        """Whatever is wrong with an action, in any format, comes back as an error for the model."""
        offer = self.offers.get(call.name)
        if offer is None or (offer.is_written and call.id is not None):
            others = [other.spec.name for other in self.on_offer() if not other.is_written]
            advice = "Write it in your reply instead." if offer else suggest(call.name, others)
            return Observation(text=f"There is no tool `{call.name}`. {advice}", is_error=True)
        if why := self._withheld(offer):
            return Observation(text=why, is_error=True, details={REFUSED_BY: "withheld"})
        proceed: Proceed = partial(self._use, offer)
        for feature in reversed(self.features):
            proceed = partial(feature.run, proceed=proceed)
        return proceed(call)

    def present(self, result: ToolResult) -> ToolResult:
        for feature in self.features:
            result = feature.present(result)
        return result

    def answer(self, results: Sequence[ToolResult]) -> Message | None:
        """The next user turn. There is none when the agent did nothing and no feature has more to say."""
        # Providers want the results of tool calls ahead of any text.
        ordered = sorted(results, key=lambda result: result.call_id is None)
        remarks = [text for feature in self.features for text in feature.remarks(results)]
        return Message(role="user", blocks=(*ordered, *remarks)) if results or remarks else None

    def _withheld(self, offer: Offer) -> str | None:
        return next(filter(None, (feature.withholds(offer) for feature in self.features)), None)

    def _use(self, offer: Offer, call: ToolCall) -> Observation:
        try:
            seen = offer.run(call, self._workspace)
        except ToolError as error:
            seen = Observation(text=str(error), is_error=True, details=error.details)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            seen = Observation(text=str(error), is_error=True)
        text = seen.text.encode(errors="replace").decode() if seen.text.strip() else "[no output]"
        if not offer.edit_format:
            return seen.model_copy(update={"text": text})
        details = {"format": offer.edit_format, **seen.details}
        path = seen.path or self._path_of(call)
        return seen.model_copy(update={"text": text, "kind": "edit", "path": path, "details": details})

    def _path_of(self, call: ToolCall) -> str | None:
        with suppress(ToolError):
            if isinstance(path := call.arguments.get("path"), str):
                return relative_path(self._workspace, path)
        return None
