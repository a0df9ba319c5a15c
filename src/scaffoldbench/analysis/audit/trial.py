"""The token audit of one trial, computed from its trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat

from pydantic_core import to_json

from scaffoldbench.analysis.audit.residency import Conversation, Residency, TokenCost
from scaffoldbench.analysis.audit.shell import booked
from scaffoldbench.analysis.block_tokens import BlockTokens, billed_exchanges, request_prefix
from scaffoldbench.analysis.by_object import by_object
from scaffoldbench.context.actions import ActionInfo
from scaffoldbench.context.compaction_context import STUB
from scaffoldbench.context.extracts import exact_strings
from scaffoldbench.context.turns import actions
from scaffoldbench.record.events import MAIN_SPAN, Compaction
from scaffoldbench.record.messages import Message, Text, ToolCall, ToolResult
from scaffoldbench.record.trace import Trace

REFETCH_TURNS = 10

_LINE_NUMBER = re.compile(r"\n[ \t]*+\d+[\t:]")
_MIN_MATCHED_LINE_CHARS = 8


@dataclass(slots=True)
class AgentAction:
    """A tool call and its result."""

    span: str
    step: int
    call: ToolCall | None
    result: ToolResult
    action_info: ActionInfo

    @property
    def key(self) -> bytes:
        """The same for calls to one tool with the same arguments."""
        return to_json(
            (self.result.tool, sorted(self.call.arguments.items()) if self.call else self.result.text)
        )

    @property
    def is_edit(self) -> bool:
        return self.action_info.kind == "edit" and not self.result.is_error


@dataclass(slots=True)
class ResidentResult:
    """A tool result's time in the context, with the action that produced it."""

    conversation: Conversation
    residency: Residency
    action: AgentAction


class TrialAudit:
    """Rebuilds a trial's conversations and actions, and measures how it used its context."""

    def __init__(self, trace: Trace, *, is_paid: bool = False) -> None:
        """`is_paid`: whether the trial's arm paid for any call."""
        self.trace = trace
        exchanges = list(billed_exchanges(trace))
        self.block_tokens = block_tokens = BlockTokens(exchanges, trace.messages.values())
        spans = dict.fromkeys(exchange.call.span for exchange in exchanges)
        self.actions = [action for span in spans for action in _actions(trace.history(span), span)]
        self._by_result: defaultdict[str, list[AgentAction]] = defaultdict(list)
        for action in self.actions:
            self._by_result[_result_key(action.result)].append(action)
        action_infos = self._action_infos()
        self.conversations: dict[tuple[str, str], Conversation] = defaultdict(
            lambda: Conversation(block_tokens, action_infos, is_paid)
        )
        for exchange in exchanges:
            self.conversations[exchange.call.span, exchange.call.role].add(exchange)
        self.main = self.conversations[MAIN_SPAN, "agent"]
        self.main_actions = [action for action in self.actions if action.span == MAIN_SPAN]
        self.compactions = [event for event in trace.all(Compaction) if event.span == MAIN_SPAN]

    def _action_infos(self) -> dict[int, ActionInfo]:
        """What produced each stored result, by its `id()`. Compaction stores copies of results."""
        copies = {
            id(block): actions[-1].action_info
            for message in self.trace.messages.values()
            for block in message.blocks
            if type(block) is ToolResult and (actions := self._by_result.get(_result_key(block)))
        }
        return copies | {id(action.result): action.action_info for action in self.actions}

    @property
    def agents(self) -> list[Conversation]:
        """The conversations of the main agent and its subagents, without their summarisers'."""
        return [each for (_, role), each in self.conversations.items() if role != "summariser"]

    def residencies(self) -> Iterator[tuple[Conversation, Residency]]:
        return chain.from_iterable(
            zip(repeat(each), each.residencies) for each in self.conversations.values()
        )

    @cached_property
    def resident_results(self) -> list[ResidentResult]:
        """The tool results in any context, except masked ones, whose content is gone."""
        return [resident for each in self.conversations.values() for resident in self._resident_results(each)]

    def _resident_results(self, conversation: Conversation) -> Iterator[ResidentResult]:
        """Where actions share a call id or a text, the results that a request adds are the latest ones'."""
        unmatched: dict[tuple[int, str], list[AgentAction]] = {}
        for residency in reversed(conversation.residencies):
            if type(result := residency.part) is not ToolResult:
                continue
            if not (actions := self._by_result.get(key := _result_key(result))):
                continue
            action = actions[-1]
            if len(actions) > 1:
                if (place := (residency.first, key)) not in unmatched:
                    call = conversation.exchanges[residency.first].call
                    unmatched[place] = [a for a in actions if a.span == call.span and a.step < call.step]
                action = unmatched[place].pop() if unmatched[place] else action
            if not result.details.get(STUB):
                yield ResidentResult(conversation, residency, action)

    def tools_called(self) -> set[str]:
        """With those that gave no result, such as a tool that ends the trial."""
        replies = (message for message in self.trace.messages.values() if message.role == "assistant")
        names = {block.name for reply in replies for block in reply.blocks if type(block) is ToolCall}
        return names | {action.result.tool for action in self.actions}

    def cost_of(self, action: AgentAction) -> TokenCost:
        """The input tokens and cost of an action's result, over all the calls that held it."""
        return self._costs[id(action)]

    @cached_property
    def _costs(self) -> defaultdict[int, TokenCost]:
        costs: defaultdict[int, TokenCost] = defaultdict(TokenCost)
        for resident in self.resident_results:
            costs[id(resident.action)] += resident.conversation.cost(resident.residency)
        return costs

    @property
    def usd(self) -> float:
        return sum(conversation.usd for conversation in self.conversations.values())

    def relevant_tokens(self, key_files: Collection[str]) -> float:
        """Input tokens spent on the user's turns, and on reads and edits of `key_files`."""
        on_key_files = [action for action in self.actions if _touches_any(action.action_info, key_files)]
        keyed = self.block_tokens.keyed
        calls = {keyed(action.call) for action in on_key_files if action.call}
        costs = list(map(self.cost_of, on_key_files))
        for conversation, residency in self.residencies():
            part = residency.part
            if residency.segment == "user_turns" or (type(part) is ToolCall and keyed(part) in calls):
                costs.append(conversation.cost(residency))
        return sum(cost.tokens for cost in costs)

    def opened(self, files: Collection[str]) -> bool:
        """Whether the agent read any of these files."""
        reads = (a for a in self.actions if a.action_info.kind == "file" and not a.result.is_error)
        return any(_touches_any(action.action_info, files) for action in reads)

    def read_utilisation(self, patch: str) -> tuple[int, int]:
        """Count the characters read from files: those reused, and all of them.

        A line is reused if it appears again in the agent's output or in its patch.
        """
        written = [line[1:] for line in patch.split("\n") if line.startswith(("+", "-", " "))]
        replies = (message for message in self.trace.messages.values() if message.role == "assistant")
        written += "\n".join([block_text(block) for reply in replies for block in reply.blocks]).split("\n")
        reads = (action.result.text for action in self.actions if action.action_info.kind == "file")
        read = list(map(str.strip, _LINE_NUMBER.sub("\n", "\n" + "\n".join(reads)).split("\n")))
        used = map(len, filter(set(map(str.strip, written)).__contains__, read))
        return sum([size for size in used if size >= _MIN_MATCHED_LINE_CHARS]), sum(map(len, read))

    def repeats(self) -> list[int]:
        """For each tool call, how many times the same call had been made since the last edit."""
        made: Counter[bytes] = Counter()
        counts = []
        for action in self.main_actions:
            counts.append(made[key := action.key])
            if action.is_edit and not counts[-1]:
                made.clear()
            made[key] += 1
        return counts

    def first_edit(self) -> int | None:
        return next((action.step for action in self.main_actions if action.is_edit), None)

    def uncompacted_tokens(self) -> float:
        """The size of the main agent's last request, had nothing been removed from it."""
        history = self.trace.history()
        last_reply = max((n for n, message in enumerate(history) if message.role == "assistant"), default=0)
        blocks = (block for message in history[:last_reply] for block in message.blocks)
        return sum(map(self.block_tokens.of, chain(request_prefix(self.main.exchanges[-1].request), blocks)))

    def string_survival(self) -> tuple[int, int]:
        """Count the exact strings in the context, summed over compactions: those kept, and all before."""
        in_message = by_object(_exact_strings)

        def strings(messages: Sequence[Message]) -> set[str]:
            return set().union(*map(in_message, messages))

        kept = before = 0
        for compaction in self.compactions:
            if 0 < (number := self.main.calls_through(compaction.step - 1)) < len(self.main.exchanges):
                earlier, later = (self.main.exchanges[n].request.messages for n in (number - 1, number))
                had = strings(earlier)
                kept, before = kept + len(had & strings(later)), before + len(had)
        return kept, before

    def refetches(self) -> int:
        """Count the reads and searches, soon after a compaction, of results that had left the context."""
        in_view: defaultdict[int, list[ResidentResult]] = defaultdict(list)
        for resident in self.resident_results:
            in_view[id(resident.action)].append(resident)
        steps = [compaction.step for compaction in self.compactions]
        latest: dict[object, AgentAction] = {}
        count = 0
        for action in self.main_actions:
            if action.is_edit:  # reading a file again after editing it is not a refetch
                latest = {
                    k: a
                    for k, a in latest.items()
                    if not set(a.action_info.paths) & set(action.action_info.paths)
                }
            if action.action_info.kind not in ("file", "search"):
                continue
            earlier, latest[action.key] = latest.get(action.key), action
            if earlier and any(0 <= action.step - step < REFETCH_TURNS for step in steps):
                number = self.main.calls_through(action.step - 1)
                count += not any(
                    h.residency.end is None or h.residency.end > number for h in in_view[id(earlier)]
                )
        return count


def _actions(history: Sequence[Message], span: str) -> Iterator[AgentAction]:
    replies = (index for index, message in enumerate(history) if message.role == "assistant")
    for step, index in enumerate(replies, 1):
        answer = [message for message in history[index + 1 : index + 2] if message.role == "user"]
        for call, result in actions([history[index], *answer]):
            yield AgentAction(span, step, call, result, booked(call, result))


def _exact_strings(message: Message) -> list[str]:
    lines = "\n".join(map(block_text, message.blocks)).split("\n")
    # No other line can hold one, and the patterns are slow.
    likely = [line for line in lines if "/" in line or "Error: " in line or "Exception: " in line]
    return exact_strings("\n".join(likely))


def _result_key(result: ToolResult) -> str:
    """The same for a result and its copies."""
    return result.call_id or result.text


def block_text(block: object) -> str:
    if type(block) is Text or type(block) is ToolResult:
        return block.text
    return "\n".join(map(str, block.arguments.values())) if type(block) is ToolCall else ""


def _touches_any(info: ActionInfo, files: Collection[str]) -> bool:
    """Whether an action names one of the files. Suffixes match, as a command may run in any folder."""
    pairs = ((f"/{a}", f"/{b}") for a in info.paths for b in files)
    return bool(info.paths) and any(a.endswith(b) or b.endswith(a) for a, b in pairs)
