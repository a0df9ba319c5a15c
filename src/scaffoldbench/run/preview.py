"""Describing what a plan will do and may spend: the opening lines of a run, and `--dry-run`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scaffoldbench.context.summariser import ASSUMED_WINDOW
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.formatting import dollars, plural, some
from scaffoldbench.model.settings import settings_of
from scaffoldbench.record.folder import MANIFEST, Run
from scaffoldbench.record.model_names import REFERENCE
from scaffoldbench.report.prices import GIVE_A_PRICE, GIVE_A_WINDOW
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.resume.recovery import with_recovered
from scaffoldbench.resume.resumption import finished_keys, resume_plan
from scaffoldbench.run.store import RESULTS
from scaffoldbench.task.harbor_tests import HarborTests


def describe_plan(plan: Plan) -> list[str]:
    experiment, limits = plan.experiment, plan.experiment.limits
    models = {arm.model.spec: arm.model for arm in plan.arms}
    lines = [
        f"Trials:   {plan.size:,} = {plural(len(plan.tasks), 'task')} x {plural(len(plan.arms), 'arm')} "
        f"x {plural(experiment.k, 'attempt')}, {plan.runner.workers} at a time",
        f"Arms:     {some([arm.info.label for arm in plan.arms])}",
        f"Model:    {', '.join(models)}",
        f"Limits:   {limits.max_steps} steps, {limits.max_tokens:,} tokens, {limits.max_seconds:g} s and "
        f"{dollars(limits.max_cost_usd)} a trial; {dollars(experiment.max_cost_usd)} for the run",
    ]
    if not experiment.models and REFERENCE in models:
        lines[2] += " (no ANTHROPIC_API_KEY is set; this checks the harness and measures no model)"
    if unpriced := plan.unpriced_models:
        lines.append(
            f"Warning:  the cost limits cannot hold, since {some(unpriced)} has no price. {GIVE_A_PRICE}"
        )
    elif own := [spec for spec in plan.real_models if not settings_of(spec)]:
        lines.append(
            f"Warning:  the cost limits hold only if {some(own)} puts `cost_usd` in each reply's bill."
        )
    elif plan.real_models and (most := plan.size * limits.max_cost_usd) > experiment.max_cost_usd:
        lines.append(
            f"          The trials' own limits add up to {dollars(most)}. At the run's limit it stops, "
            "and a higher --max-cost resumes it."
        )
    lines += _on_harbor_tasks(plan)
    compacting = (arm for arm in plan.arms if arm.model.is_real and arm.strategy.name != "none")
    if assumed := list(dict.fromkeys(arm.model.spec for arm in compacting if arm.context_window is None)):
        lines.append(
            f"Warning:  {some(assumed)} has no window, so compaction assumes {ASSUMED_WINDOW:,} tokens. "
            + GIVE_A_WINDOW
        )
    return [f"Tasks:    {name} is commit {commit}" for name, commit in plan.task_commits.items()] + lines


def _on_harbor_tasks(plan: Plan) -> Iterator[str]:
    """Where a run differs from what the tasks' authors meant, and so from their leaderboard."""
    tasks = [task for task in plan.tasks if isinstance(task.tests, HarborTests)]
    seconds = {arm.limits_for(task).max_seconds for task in tasks for arm in plan.arms[:1]}
    if seconds - {plan.experiment.limits.max_seconds}:
        yield f"          Harbor tasks have their own time limits, of up to {max(seconds):g} s."
    harbor = (task.tests for task in tasks if isinstance(task.tests, HarborTests))
    if offline := sum(any(tests.could_be_online) for tests in harbor):
        yield (
            f"Warning:  in Harbor, the agent has the network at {plural(offline, 'task')}. Here it has none, "
            "unless `:network=true` follows the suite's name."
        )


def print_dry_run(plan: Plan, out: Path | None) -> None:
    from scaffoldbench.report.forecast import forecast_table

    notes, finished = describe_plan(plan), set()
    if out and (out / MANIFEST).exists():
        run = with_recovered(Run.load(out))
        plan, resumption = resume_plan(run, plan)
        notes += resumption.notes
        finished = finished_keys(run, resumption)
    pending = Counter(key.arm_id for key in plan.trial_keys() - finished)
    print_tables([Table("", notes=notes), forecast_table(plan.manifest(), RESULTS, pending)])
