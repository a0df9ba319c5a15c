"""What a plan will do and may spend, in words, before it starts."""

from scaffoldbench.model.prices import price
from scaffoldbench.record.usage import Usage
from scaffoldbench.report.table import dollars, plural, some
from scaffoldbench.run.plan import Plan


def outline(plan: Plan) -> list[str]:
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
    if not experiment.models and "reference" in models:
        lines[2] += " (no ANTHROPIC_API_KEY is set; this checks the harness and measures no model)"
    for spec, choice in models.items():
        if choice.is_real and price(spec, Usage(input=1)) is None:
            lines.append(f"Warning:  the price of {spec} is unknown, so the cost limits cannot hold it back")
    return lines
