"""Turns an arm's possible savings into advice that its owner can follow, best first."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from scaffoldbench.analysis.audit.metrics import Cleanup
from scaffoldbench.analysis.audit.needs import NEXT_TURNS
from scaffoldbench.analysis.audit.residency import TokenCost
from scaffoldbench.analysis.audit.savings import NOTHING, Change, Saving
from scaffoldbench.analysis.audit.shell import OTHER, SEVERAL
from scaffoldbench.analysis.audit.totals import Totals
from scaffoldbench.context.output_filter import OutputSettings
from scaffoldbench.formatting import plural, some
from scaffoldbench.model.settings import AnthropicSettings, settings_of
from scaffoldbench.record.manifest import ArmInfo

_LEAST_SHARE = 0.002
_LEAST_PROMPT_SHARE = 0.01
"""A further sentence in a prompt costs tokens too, and is not always obeyed."""
_LEAST_REPLAYED_SHARE = 0.02
"""A replay's saving is the difference of two estimates, each good to about 1%."""


@dataclass(frozen=True)
class _Option:
    """One way to save. Of the options in one group, only the best is shown."""

    group: str
    action: str
    risk: str
    net: TokenCost
    scaffold: Mapping[str, str] = field(default_factory=dict)
    model: Mapping[str, str] = field(default_factory=dict)
    compaction: str | None = None
    least_share: float = _LEAST_SHARE


def scaffold_of(arm: ArmInfo) -> dict[str, Any]:
    """The settings of an arm on our own loop. Empty for an outside agent, or an imported arm."""
    scaffold = arm.content.get("scaffold", {})
    return {} if not isinstance(scaffold, dict) or "agent" in scaffold else scaffold


def never_cut(arm: ArmInfo) -> Collection[str]:
    """The kinds of result that a cap on the arm's output would leave whole."""
    exempt: Collection[str] = scaffold_of(arm).get("output", {}).get("exempt", OutputSettings().exempt)
    return exempt


def advice(arm: ArmInfo, totals: Totals) -> list[Cleanup]:
    scaffold = scaffold_of(arm)
    options = [*_maps(scaffold, totals), *_caching(arm, scaffold, totals), *_passing_tests(scaffold, totals)]
    if scaffold:
        options += [*_compactions(totals), *_caps(scaffold, totals), *_unused_parts(scaffold, totals)]
    else:
        options += [*_caps_by_source(totals), *_unused_in_agent(totals)]
    best: dict[str, Cleanup] = {}
    for option in sorted(options, key=lambda option: (-option.net.usd, option.action)):
        share = option.net.usd / totals.usd if totals.usd else 0.0
        if share >= option.least_share:
            best.setdefault(option.group, _cleanup(option, share, totals))
    return list(best.values())


def _cleanup(option: _Option, share: float, totals: Totals) -> Cleanup:
    return Cleanup(
        action=option.action,
        tokens=round(option.net.tokens),
        cost_usd=totals.as_money(option.net.usd),
        share=share,
        risk=option.risk,
        trials=totals.replayed_trials if option.compaction else totals.trials,
        scaffold_parameters=dict(option.scaffold),
        model_parameters=dict(option.model),
        compaction=option.compaction,
    )


def _of_kind(totals: Totals, kind: str) -> list[tuple[Change, Saving]]:
    return [(change, saving) for change, saving in totals.savings.items() if change.kind == kind]


def _needed(saving: Saving, what: str) -> str:
    """Such as "3 of 40 cut results"."""
    return f"{saving.needed:,} of {plural(saving.cut, what)}"


def _compactions(totals: Totals) -> Iterator[_Option]:
    for change, saving in _of_kind(totals, "compaction"):
        if totals.replays[change] < totals.replayed_trials or not totals.replayed_usd:
            continue  # it would overflow
        spec = str(change.value)
        if spec == "none":
            if totals.counts["longer_than_window"]:
                continue  # the sample that was replayed may not hold the longest trials
            action = "Stop compacting: the lost cache hits cost more than it saves"
            risk = "A trial that is longer than these may overflow the window."
        else:
            action = f"Mask old tool results, with the compaction `{spec}`"
            risk = (
                "The agent sees less of its past, so it may take more steps or solve less. "
                f"{_needed(saving, 'edit')} would need the file read again, which is charged."
            )
        net = saving.net * (totals.usd / totals.replayed_usd)
        yield _Option("compaction", action, risk, net, compaction=spec, least_share=_LEAST_REPLAYED_SHARE)


def _cut_risk(saving: Saving) -> str:
    return (
        f"The agent may miss what is cut. {_needed(saving, 'cut result')} held code that it had asked for, "
        f"or a name that it used within {NEXT_TURNS} turns: each is charged as another call."
    )


def _caps(scaffold: Mapping[str, Any], totals: Totals) -> Iterator[_Option]:
    output = scaffold.get("output", {})
    if output.get("mode", "head_tail") not in ("head_tail", "off"):
        return  # there the limit means something else for some kinds of result
    by_cap: defaultdict[int, dict[str, Saving]] = defaultdict(dict)
    for change, saving in _of_kind(totals, "cap"):
        by_cap[int(change.value)][change.source] = saving
    for cap, sources in by_cap.items():
        total = sum(sources.values(), NOTHING)
        most = max(sources, key=lambda name: sources[name].net.usd)
        mostly = "" if most in (SEVERAL, OTHER) else f", which saves most on `{most}`"
        mode = {"output.mode": "head_tail"} if output.get("mode") == "off" else {}
        action = f"Cut command output at {cap:,} tokens{mostly}"
        yield _Option("cap", action, _cut_risk(total), total.net, {**mode, "output.max_tokens": str(cap)})


def _caps_by_source(totals: Totals) -> Iterator[_Option]:
    for change, saving in _of_kind(totals, "cap"):
        if change.source not in (SEVERAL, OTHER):
            action = f"Tell the agent to keep the output of `{change.source}` under {change.value:,} tokens"
            yield _Option(
                f"cap {change.source}", action, _cut_risk(saving), saving.net, least_share=_LEAST_PROMPT_SHARE
            )


def _passing_tests(scaffold: Mapping[str, Any], totals: Totals) -> Iterator[_Option]:
    output = scaffold.get("output", {})
    for _, saving in _of_kind(totals, "passing_tests"):
        risk = (
            f"A run that exits with 0 is hidden. {_needed(saving, 'such run')} showed a failure all the "
            "same, or a name that the agent then used: each is charged as another call."
        )
        if not scaffold:
            action = "Tell the agent to run tests quietly, so that a pass is one line"
            yield _Option("tests", action, risk, saving.net, least_share=_LEAST_PROMPT_SHARE)
        elif output.get("mode", "head_tail") == "head_tail" and not output.get("kinds"):
            # By default that mode also lets failures grow.
            limit = output.get("max_tokens", OutputSettings().max_tokens)
            changes = {"output.mode": "failures", "output.failure_tokens": str(limit)}
            yield _Option("tests", "Show a passing test run as one line", risk, saving.net, changes)


def _maps(scaffold: Mapping[str, Any], totals: Totals) -> Iterator[_Option]:
    for change, saving in _of_kind(totals, "map"):
        size = int(change.value)
        action = f"Cut the repo map to {size:,} tokens" if size else "Drop the repo map"
        risk = (
            "The agent may search longer, or miss the right file. It went to "
            f"{_needed(saving, 'cut file')} on the map's word alone: each is charged as a search."
        )
        changes = {"repomap.tokens": str(size)} if size else {"repomap": "false"}
        if not scaffold:
            yield _Option("map", f"{action}, in the agent's own settings", risk, saving.net)
        elif "repomap" in scaffold:
            yield _Option("map", action, risk, saving.net, changes)


def _caching(arm: ArmInfo, scaffold: Mapping[str, Any], totals: Totals) -> Iterator[_Option]:
    if scaffold and not isinstance(settings_of(arm.model), AnthropicSettings):
        return  # only the Messages API has the setting
    for change, saving in _of_kind(totals, "cache"):
        if totals.usage.input == totals.usage.prompt:
            action, risk = "Turn on prompt caching", "None to the results. A trial of one call costs more."
        elif change.value == "1h":
            action = "Keep the prompt cache for an hour: it expired during long commands"
            risk = "None to the results. Writes cost more, so a run without such pauses would lose."
        else:
            action = "Keep the prompt cache for five minutes, which is cheaper to write"
            risk = "None to the results. A longer pause between calls loses the cache."
        if scaffold:
            yield _Option("cache", action, risk, saving.net, model={"cache": str(change.value)})
        elif totals.usage.input == totals.usage.prompt:
            yield _Option("cache", f"{action}, in the agent's own settings", risk, saving.net)


def _unused_parts(scaffold: Mapping[str, Any], totals: Totals) -> Iterator[_Option]:
    """A tool can be turned off by its own name, or together with the others that a feature adds."""
    from scaffoldbench.agent.features.skills import SKILL_TOOL
    from scaffoldbench.agent.features.subagents import TASK_TOOL

    own = {tool["name"]: tool for tool in scaffold.get("tools", ())}
    switches: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in totals.definitions:
        server = name.partition("__")[0]
        if name in own:
            switches[f"tools.{name}", "false"].append(name)
        elif server in scaffold.get("mcp", ()):
            switches[f"mcp.{server}", "false"].append(name)
        elif name == TASK_TOOL and "subagent" in scaffold:
            switches["subagent", "false"].append(name)
        elif name == SKILL_TOOL and "skills" in scaffold:
            if name not in totals.tools_called:
                net = totals.definitions[name] + totals.skills
                action = "Remove the skills: none was loaded"
                yield _Option("skills", action, _unused_risk(totals), net, {"skills": "false"})
        elif scaffold.get("padding") and "deferral" not in scaffold:
            switches["padding", "0"].append(name)
    kept = {*totals.tools_called, *_tools_that_others_need(scaffold, own)}
    unused = {switch: names for switch, names in switches.items() if kept.isdisjoint(names)}
    if unused and len(unused) < len(switches):
        yield _without_tools(
            [name for names in unused.values() for name in names], totals, dict(unused.keys())
        )


def _tools_that_others_need(scaffold: Mapping[str, Any], own: Mapping[str, Any]) -> Iterator[str]:
    for hook in scaffold.get("hooks", {}).values():
        yield from hook.get("tools") or ()
    yield from scaffold.get("deferral", {}).get("keep") or ()
    yield from scaffold.get("subagent", {}).get("tools") or ()
    if "planning" in scaffold or "subagent" in scaffold:
        yield from (name for name, tool in own.items() if tool.get("read_only"))


def _unused_in_agent(totals: Totals) -> Iterator[_Option]:
    unused = [name for name in totals.definitions if name not in totals.tools_called]
    if unused and totals.tools_called:
        yield _without_tools(unused, totals, {})


def _without_tools(names: list[str], totals: Totals, changes: Mapping[str, str]) -> _Option:
    names = sorted(names, key=lambda name: (-totals.definitions[name].usd, name))
    listed = some([f"`{name}`" for name in names], 5)
    where = "" if changes else ", in the agent's own settings"
    action = f"Remove the {'tool that was' if len(names) == 1 else 'tools that were'} never called{where}"
    net = sum((totals.definitions[name] for name in names), TokenCost())
    return _Option("tools", f"{action}: {listed}", _unused_risk(totals), net, changes)


def _unused_risk(totals: Totals) -> str:
    return f"Other tasks may need what {plural(totals.trials, 'trial')} did not."
