"""Comparing a plan with the run folder that it resumes. Nothing here writes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from scaffoldbench.errors import InputError
from scaffoldbench.experiment.arms import with_models_in_labels
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.formatting import plural, some
from scaffoldbench.model.price_records import with_price_records
from scaffoldbench.record.folder import Run
from scaffoldbench.record.manifest import ArmInfo, Manifest
from scaffoldbench.record.trial import Trial, TrialKey
from scaffoldbench.resume.arms import ArmMatch, changes, match_arm
from scaffoldbench.resume.prices import prices_in, same_prices
from scaffoldbench.resume.tasks import ImageOf, TaskChange, task_changes
from scaffoldbench.trial.submission import has_submission


@dataclass(frozen=True)
class Resumption:
    """What must change in a run folder before any work starts."""

    manifest: Manifest
    regraded: dict[TrialKey, TrialKey] = field(default_factory=dict)
    """Trials whose patches get a new verdict, from their old keys to their new ones."""
    repriced: Sequence[ArmInfo] = ()
    notes: Sequence[str] = ()
    """The same in words, for the user."""
    refusal: str = ""
    """Why no agent may run, in a run that stopped early. That matters only if the stop no longer holds."""


def resume_plan(run: Run, plan: Plan, image_of: ImageOf | None = None) -> tuple[Plan, Resumption]:
    """The plan with the ids that its arms have in the folder. Raises if it would mix two behaviours."""
    has_trials = {line.arm_id for line in run.lines if line.is_finished}
    matches = [match_arm(arm, run.manifest, has_trials) for arm in plan.arms]
    plan = replace(plan, arms=[match.arm for match in matches])
    manifest = merged_manifest(run.manifest, plan.manifest(), [old for m in matches for old in m.replaced])
    if changed := [f"`{match.arm.info.label}`" for match in matches if match.replaced]:
        manifest = manifest.without_conclusion(f"{some(changed)} changed")
    manifest = _with_planned_prices(manifest, plan)
    for_tasks = resume_tasks(run, manifest, task_changes(run, plan.tasks, image_of))
    stored = {arm.id: arm for arm in run.manifest.all_arms}
    repriced = [arm for arm in manifest.all_arms if not same_prices(stored.get(arm.id, arm), arm)]
    notes = [*(note for match in matches for note in _arm_notes(run, match)), *for_tasks.notes]
    if repriced:
        models = some(sorted(prices_in(repriced).values()))
        notes.append(
            f"Changed:  a price ({models}). The calls of {plural(len(repriced), 'arm')} are priced again."
        )
    refusal = _refusal_to_mix(run, matches, plan.trial_keys() - finished_keys(run, for_tasks))
    if refusal and not (run.manifest.stopped_early and plan.experiment.early_stop):
        raise InputError(refusal)
    return plan, replace(for_tasks, repriced=repriced, notes=notes, refusal=refusal)


def resume_tasks(run: Run, manifest: Manifest, changed: Sequence[TaskChange]) -> Resumption:
    """Keep the stored patches wherever only the grading of a task has changed."""
    arms = {arm.id for arm in manifest.arms}
    finished = finished_keys(run, Resumption(manifest)) if changed else set()
    regraded = {}
    effects: defaultdict[str, Counter[str]] = defaultdict(Counter)
    task_ids = defaultdict(list)
    for change in (change for change in changed if change.trials):
        keys = ", ".join(change.agent_keys + change.grading_keys)
        task_ids[keys].append(change.task.id)
        for trial in change.trials:
            new_key = trial.key._replace(task_hash=change.task.hash)
            if kept := trial.key in change.regradable and not change.agent_keys:
                regraded[trial.key] = new_key
            effects[keys]["grade" if kept else "restore" if new_key in finished else "run"] += (
                trial.arm_id in arms
            )
    notes = [
        f"Changed:  {keys} of {some(ids, 5)}.{_effects(effects[keys])}" for keys, ids in task_ids.items()
    ]
    if task_ids:
        manifest = manifest.without_conclusion("tasks changed")
    return Resumption(manifest, regraded, notes=notes)


def finished_keys(run: Run, resumption: Resumption) -> set[TrialKey]:
    """The trials that need no agent: each has a verdict, or a submission that awaits one."""
    latest = {line.key: line for line in run.lines}
    return {
        *resumption.regraded.values(),
        *(key for key, line in latest.items() if _needs_no_agent(run, line)),
    }


def merged_manifest(earlier: Manifest, new: Manifest, replaced: Sequence[ArmInfo] = ()) -> Manifest:
    """`new`, with all the earlier tasks and arms that it does not replace."""
    planned = {arm.id for arm in new.arms}
    others = [arm for arm in earlier.arms if arm.id not in planned]
    retired = [*earlier.replaced_arms, *(arm for arm in others if arm in replaced)]
    tasks = {task.id: task for task in earlier.tasks}
    for task in new.tasks:
        old = tasks.get(task.id)
        is_same_environment = old and old.agent_hashes.get("environment") in (
            None,
            task.agent_hashes["environment"],
        )
        tasks[task.id] = (
            task.model_copy(update={"image_id": old.image_id}) if old and is_same_environment else task
        )
    arms = with_models_in_labels([*(arm for arm in others if arm not in replaced), *new.arms])
    return new.model_copy(
        update={
            "created_at": earlier.created_at,
            "stopped_early": earlier.stopped_early,
            "merged_from": earlier.merged_from,
            "chosen_by_id": _chosen_by_id(earlier, new, {arm.id for arm in arms}),
            "task_commits": earlier.task_commits | new.task_commits,
            "k": max(earlier.k, new.k),
            "arms": tuple(arms),
            "replaced_arms": tuple(arm for arm in retired if arm.id not in planned),
            "tasks": tuple(tasks.values()),
        }
    )


def _chosen_by_id(earlier: Manifest, new: Manifest, arm_ids: set[str]) -> tuple[str, ...]:
    """A task stays chosen by id, unless all the arms were also given it with no list of ids."""
    chosen = {*earlier.chosen_by_id, *new.chosen_by_id}
    for manifest in (earlier, new):
        if arm_ids <= {arm.id for arm in manifest.arms}:
            chosen -= {task.id for task in manifest.tasks}.difference(manifest.chosen_by_id)
    return tuple(sorted(chosen))


def _with_planned_prices(manifest: Manifest, plan: Plan) -> Manifest:
    """A model has one price in a run, so arms outside the plan take the plan's too."""
    planned = {arm.info.id: arm.info for arm in plan.arms}
    prices = prices_in(planned.values())

    def priced(arms: Sequence[ArmInfo]) -> tuple[ArmInfo, ...]:
        named = (arm if arm.id in planned else arm.with_prices(prices) for arm in arms)
        # An imported arm has no content, and keeps the costs that it came with.
        return tuple(with_price_records(arm) if arm.content else arm for arm in named)

    return manifest.model_copy(
        update={"arms": priced(manifest.arms), "replaced_arms": priced(manifest.replaced_arms)}
    )


def _needs_no_agent(run: Run, trial: Trial) -> bool:
    return trial.status == "graded" or (trial.awaits_grading and has_submission(run.path, trial))


def _arm_notes(run: Run, match: ArmMatch) -> Iterator[str]:
    info = match.arm.info
    for old in match.replaced:
        if at_stake := sum(trial.is_finished for trial in run.trials_of(old)):
            effect = _effects(Counter({"restore" if match.kept else "run": at_stake}))
            yield f"Changed:  {info.label} ({some(changes(old, info), 5)}).{effect}"
    if match.listed_window:
        began, now = (f"{size:,}" if size else "unknown" for size in match.listed_window)
        yield (
            f"Window:   {info.label} keeps the window that it began with ({began}), although its model's is "
            f"now {now}. To use that, name a new --out."
        )
    if match.upgrade:
        yield (
            f"Upgrade:  {info.label} has changed since it ran ({some(match.upgrade, 5)}). "
            "Its stored trials are kept. To measure it as it is now, name a new --out."
        )


def _effects(trials: Counter[str]) -> str:
    sentences = {
        "grade": f" {plural(trials['grade'], 'trial')} will be graded again, with no model call.",
        "run": f" {plural(trials['run'], 'finished trial')} will stop counting and must run again.",
        "restore": " Earlier trials with these settings count again.",
    }
    return "".join(sentence for effect, sentence in sentences.items() if trials[effect])


def _refusal_to_mix(run: Run, matches: Sequence[ArmMatch], missing: set[TrialKey]) -> str:
    problems, releases = [], set()
    for match in matches:
        info = match.arm.info
        if match.upgrade and (count := sum(key.arm_id == info.id for key in missing)):
            problems.append(
                f"{run.path}: `{info.label}` still needs {plural(count, 'trial')}, but an upgrade has "
                f"changed it since its other trials ran ({some(match.upgrade, 5)})."
            )
            releases |= {trial.ran_with or "0.1.0" for trial in run.trials_of(info)}
    if not problems:
        return ""
    return (
        "\n".join(problems) + "\nOne arm cannot mix two behaviours, so no trial was run. You can finish "
        f"the run with the release that began it ({some(sorted(releases))}), leave that arm out of this "
        "command, or start again with a new --out."
    )
