"""One sample of an Inspect log, and its conversation and tokens as a trace."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt

from scaffoldbench.interop.imports.atif import AtifReader, ForeignModel
from scaffoldbench.interop.imports.findings import Finding
from scaffoldbench.interop.imports.totals import with_totals, with_trace
from scaffoldbench.interop.imports.transcriber import Transcriber
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import Usage, total_cost, total_usage

Id = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]


class _Usage(ForeignModel):
    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    total_tokens: NonNegativeInt = 0
    input_tokens_cache_read: NonNegativeInt = 0
    input_tokens_cache_write: NonNegativeInt = 0
    total_cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    def usage(self) -> Usage:
        fresh, read, written = self.input_tokens, self.input_tokens_cache_read, self.input_tokens_cache_write
        # Older releases passed on OpenAI's count, which includes cache reads. Only the total shows it.
        if (
            read <= fresh
            and fresh + self.output_tokens <= self.total_tokens < fresh + read + self.output_tokens
        ):
            fresh -= read
        output = max(self.output_tokens, self.total_tokens - fresh - read - written)
        return Usage(input=fresh, cache_read=read, cache_write=written, output=output)


class _Part(ForeignModel):
    type: str
    text: str = ""
    reasoning: str = ""
    redacted: bool = False


class _Call(ForeignModel):
    id: str
    function: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class _Error(ForeignModel):
    message: str = ""


class _Message(ForeignModel):
    id: str = ""
    role: str
    content: str | list[_Part] = ""
    source: str = ""
    tool_calls: list[_Call] = Field(default_factory=list)
    tool_call_id: Any = None
    error: _Error | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(
            p.text if p.type == "text" else f"[{p.type}]" for p in self.content if p.type != "reasoning"
        )

    @property
    def reasoning(self) -> str:
        parts = [] if isinstance(self.content, str) else self.content
        return "\n".join(part.reasoning for part in parts if part.reasoning and not part.redacted)


class _Choice(ForeignModel):
    message: _Message


class _Output(ForeignModel):
    choices: list[_Choice] = Field(default_factory=list)
    usage: _Usage = _Usage()


class _ModelEvent(ForeignModel):
    model: str = ""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    output: _Output = _Output()

    @property
    def reply_id(self) -> str:
        return self.output.choices[0].message.id if self.output.choices else ""


def _model_calls(events: Any) -> Any:
    if not isinstance(events, list):
        return events
    return list(_agent_calls(events))


def _agent_calls(events: list[Any]) -> Iterator[Any]:
    """The model events, less a scorer's. Newer logs mark a scorer's with spans, and older ones with steps."""
    scoring: set[str] = set()
    for event in events:
        match event:
            case {"event": "span_begin", "id": str(span), "type": "scorer" | "scorers"}:
                scoring.add(span)
            case {"event": "span_end", "id": str(span)}:
                scoring.discard(span)
            case {"event": "step", "type": "scorer", "action": action}:
                scoring = {"step"} if action == "begin" else set()
            case {"event": "model"} if not scoring:
                yield event
            case {"events": list(inner)} if not scoring:
                yield from _agent_calls(inner)


class Score(ForeignModel):
    """What one scorer made of a sample."""

    value: Any = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class _Limit(ForeignModel):
    type: str


class Sample(ForeignModel):
    """The fields of a sample that the import uses."""

    id: Id
    epoch: int = 1
    messages: list[_Message] = Field(default_factory=list)
    events: Annotated[list[_ModelEvent], BeforeValidator(_model_calls)] = Field(default_factory=list)
    scores: dict[str, Score] = Field(default_factory=dict)
    model_usage: dict[str, _Usage] = Field(default_factory=dict)
    error: _Error | None = None
    limit: _Limit | None = None
    attachments: dict[str, str] = Field(default_factory=dict)


def with_work(finding: Finding, sample: Sample, model: str, path: Path) -> Finding:
    """Add the trace, and the tokens of every call: a subagent's and a summariser's are in no message."""
    if steps := list(_steps(sample)):
        tools = next((event.tools for event in sample.events if event.tools), [])
        agent = {"name": "inspect", "model_name": model, "tool_definitions": tools}
        transcriber = Transcriber(TraceWriter())
        AtifReader(path, {"agent": agent, "steps": steps}).transcribe(transcriber)
        finding = with_trace(finding, transcriber)
    reported = [event.output.usage for event in sample.events if event.output.usage.usage().total]
    reported = reported or list(sample.model_usage.values())
    cost = total_cost(each.total_cost for each in reported)
    return with_totals(finding, total_usage(each.usage() for each in reported), cost)


def _steps(sample: Sample) -> Iterator[dict[str, Any]]:
    def text_of(message: _Message) -> str:
        text = message.text or (message.error.message if message.error else "")
        return sample.attachments.get(text.removeprefix("attachment://"), text)

    calls = _calls_by_message(sample)
    results: list[dict[str, Any]] = []
    for index, message in enumerate(sample.messages):
        if message.role == "tool":
            extra = {"is_error": message.error is not None}
            results.append(
                {"source_call_id": message.tool_call_id, "content": text_of(message), "extra": extra}
            )
        elif message.role == "assistant":
            results = []
            yield {
                "source": "agent",
                "message": text_of(message),
                "reasoning_content": message.reasoning,
                "is_copied_context": message.source == "input",
                "tool_calls": [
                    {"tool_call_id": call.id, "function_name": call.function, "arguments": call.arguments}
                    for call in message.tool_calls
                ],
                "observation": {"results": results},
                **(_metrics(calls[index]) if index in calls else {}),
            }
        else:
            yield {"source": "system" if message.role == "system" else "user", "message": text_of(message)}


def _calls_by_message(sample: Sample) -> dict[int, _ModelEvent]:
    """The call that gave each reply, by the reply's index. Older logs have no message ids, only an order."""
    by_id = {event.reply_id: event for event in sample.events if event.reply_id}
    replies = [i for i, m in enumerate(sample.messages) if m.role == "assistant" and m.source != "input"]
    if not by_id and len(replies) == len(sample.events):
        return dict(zip(replies, sample.events, strict=True))
    return {
        index: by_id[sample.messages[index].id] for index in replies if sample.messages[index].id in by_id
    }


def _metrics(call: _ModelEvent) -> dict[str, Any]:
    usage = call.output.usage.usage()
    metrics = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "cached_tokens": usage.cache_read,
        "cost_usd": call.output.usage.total_cost,
        "extra": {"cache_write_tokens": usage.cache_write},
    }
    return {"model_name": call.model, "metrics": metrics}
