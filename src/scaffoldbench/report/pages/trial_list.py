"""The page that filters a run's trials and searches their text."""

from collections import Counter
from collections.abc import Callable, Collection
from urllib.parse import urlencode

from scaffoldbench.errors import InputError
from scaffoldbench.record.annotations import annotations_of
from scaffoldbench.record.diagnosis import Cause
from scaffoldbench.record.folder import Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.pages.catalogue import LoadedRun, Query, number_in
from scaffoldbench.report.pages.render import outcome, render_template
from scaffoldbench.report.pages.search import MAX_QUERY_CHARS, Found, Search, search

TRIALS_PER_PAGE = 200
ANY_FLAG = "any"

_FILTERS: dict[str, Callable[[Trial], Collection[str]]] = {
    "arm": lambda trial: [trial.arm_id],
    "outcome": lambda trial: [outcome(trial)],
    "cause": lambda trial: [trial.cause or Cause.UNKNOWN.value] if trial.has_failed else [],
    "flag": lambda trial: {ANY_FLAG, *(flag.kind for flag in trial.flags)} if trial.flags else [],
}
"""For each parameter, the values that select a trial."""


def trials_page(loaded: LoadedRun, query: Query) -> bytes:
    run, sought = loaded.run, query.get("q", "").strip()
    if len(sought) > MAX_QUERY_CHARS:
        raise InputError(f"The search is longer than {MAX_QUERY_CHARS} characters. Shorten it.")
    chosen = {name: query[name] for name in _FILTERS if query.get(name)}
    trials = _selected(_in_planned_order(run), chosen)
    skipped = number_in(query, "start", max(1, len(trials))) - 1
    if sought:
        result = search(run, trials[skipped:], sought)
    else:
        shown = trials[skipped : skipped + TRIALS_PER_PAGE]
        result = Search([Found(trial) for trial in shown], len(shown))
    return render_template(
        "trials.html",
        run=run,
        chosen=chosen,
        options={name: _options(run, name, chosen) for name in _FILTERS},
        sought=sought,
        max_sought=MAX_QUERY_CHARS,
        selected=len(trials),
        skipped=skipped,
        result=result,
        per_page=TRIALS_PER_PAGE,
        address=f"trials?{urlencode(chosen | {'q': sought})}",
        annotations=annotations_of(run),
    )


def _in_planned_order(run: Run) -> list[Trial]:
    tasks = {task.id: index for index, task in enumerate(run.manifest.tasks)}
    arms = {arm.id: index for index, arm in enumerate(run.manifest.arms)}
    return sorted(run.trials, key=lambda trial: (tasks[trial.task_id], arms[trial.arm_id], trial.attempt))


def _selected(trials: list[Trial], chosen: Query) -> list[Trial]:
    return [
        trial for trial in trials if all(value in _FILTERS[name](trial) for name, value in chosen.items())
    ]


def _options(run: Run, name: str, chosen: Query) -> list[tuple[str, str]]:
    """Each value and its label, with how many trials it would select under the other filters."""
    others = {other: value for other, value in chosen.items() if other != name}
    counts = Counter(value for trial in _selected(run.trials, others) for value in _FILTERS[name](trial))
    labels = {arm.id: arm.label for arm in run.manifest.arms} if name == "arm" else {}
    values = dict.fromkeys([*labels, *dict(counts.most_common()), *filter(None, [chosen.get(name)])])
    return [(value, f"{labels.get(value, value)} ({counts[value]:,})") for value in values]
