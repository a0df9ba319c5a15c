"""The summaries that `whatif` gives a strategy in place of a model's."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from scaffoldbench.analysis.each_trial import spread
from scaffoldbench.context.summary_schema import Notes
from scaffoldbench.record.events import MAIN_SPAN, Call, Compaction, ToolRun
from scaffoldbench.record.folder import Run
from scaffoldbench.record.tokens import text_tokens
from scaffoldbench.record.trace import Trace

ASSUMED_SUMMARY_TOKENS = 600
_SAMPLED_TRIALS = 8


class SummaryText(NamedTuple):
    """A summariser's answer, and the output tokens that it was billed, which include its reasoning."""

    text: str
    output: int

    def numbered(self, number: int) -> "SummaryText":
        """A copy that no prompt cache has seen, as a new summary would be."""
        if notes := Notes.parse(self.text):
            changed = notes.model_copy(update={"goal": f"{number} {notes.goal}"})
            return self._replace(text=changed.model_dump_json())
        return self._replace(text=f"{number} {self.text}")

    def billed_within(self, max_tokens: int | None) -> int:
        """Its output tokens, had the model been asked for no more than `max_tokens`."""
        return self.output - max(0, min(self.output, text_tokens(self.text)) - (max_tokens or self.output))


ASSUMED = SummaryText(json.dumps({"goal": "and " * ASSUMED_SUMMARY_TOKENS}), ASSUMED_SUMMARY_TOKENS)


def compaction_calls(trace: Trace) -> list[Call]:
    """The main agent's summariser calls that were made for a compaction, and not for the output filter."""
    found: list[Call] = []
    pending: list[Call] = []
    if not trace.all(Compaction):
        return found
    for event in (event for event in trace.events if event.span == MAIN_SPAN):
        # A summary is followed by a tool's event if the output filter asked for it, else by a compaction.
        if isinstance(event, Compaction):
            found, pending = found + pending, []
        elif isinstance(event, ToolRun) and event.offloaded is not None:
            pending = []
        elif isinstance(event, Call) and event.role == "summariser":
            pending.append(event)
    return found


def summaries_in(trace: Trace) -> list[SummaryText]:
    answered = ((call, trace.messages[call.reply]) for call in compaction_calls(trace) if call.reply)
    return [SummaryText(reply.text, call.bill.usage.output) for call, reply in answered if reply.text.strip()]


def sample_of_summaries(run: Run) -> Sequence[SummaryText]:
    """The summaries of a few of the run's trials, for those that have none of their own."""
    found: list[SummaryText] = []
    for arm in run.manifest.arms:
        compacted = [trial for trial in run.trials_of(arm) if trial.counts.get("compactions")]
        each = map(summaries_in, filter(None, map(run.trace, spread(compacted, _SAMPLED_TRIALS))))
        # Two trials that compacted without a summary show that the arm's strategy writes none.
        if first := [summary for summaries in islice(each, 2) for summary in summaries]:
            found += [*first, *(summary for summaries in each for summary in summaries)]
    return found
