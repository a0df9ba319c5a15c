"""Running a night's suspect tasks again, within the cost that its experiment allows."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum

from scaffoldbench.analysis.baseline import ArmResults, Results, pool_tasks
from scaffoldbench.analysis.confirmation_checks import CONTROL_NIGHTS
from scaffoldbench.analysis.confirmed_arm import ConfirmedArm, as_in_night
from scaffoldbench.analysis.gate import pair_arms, reasons_incomplete
from scaffoldbench.analysis.nightly_history import ArmNight, Night
from scaffoldbench.analysis.pairing import Pairing
from scaffoldbench.analysis.reruns import Control, Controls, Reruns, rerun_folder, save_controls
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.experiment.arms import Arm
from scaffoldbench.experiment.plan import Plan
from scaffoldbench.experiment.stored_arm import rebuild_arm
from scaffoldbench.formatting import dollars
from scaffoldbench.record.folder import Run
from scaffoldbench.record.model_names import without_price
from scaffoldbench.resume.arms import match_arm
from scaffoldbench.run.execute import execute
from scaffoldbench.run.progress import Progress

_SETTING = "`confirm_cost_usd` in [gate]"


@dataclass(frozen=True)
class _Suspect:
    """An arm whose tasks must run again."""

    confirmed: ConfirmedArm
    arms: Sequence[Arm]
    """The night's arm, then the baseline's if that runs too. Empty if one of them can no longer be made."""

    @property
    def id(self) -> str:
        return self.confirmed.pairing.candidate.info.id


def confirm_night(plan: Plan, night: Run, baseline: Results, history: Sequence[Night]) -> None:
    """Store each arm's control, and make the reruns that are missing. `gate` then reads both."""
    matches = (match_arm(arm, night.manifest, {line.arm_id for line in night.lines}) for arm in plan.arms)
    plan = replace(plan, arms=[match.arm for match in matches if not match.upgrade])
    controls, suspects = _find_suspects(plan, night, baseline, history)
    save_controls(night.path, Controls(baseline=baseline.runs, arms=controls))
    stop = "" if _has_ended(plan, night) else f"the night was cut short. {_resume(night)}"
    for suspect in suspects:
        obstacle = stop
        if not stop:
            obstacle, should_stop = _rerun(plan, night, suspect)
            stop = f"the reruns were cut short. {_resume(night)}" * should_stop
        controls[suspect.id] = controls[suspect.id].model_copy(update={"obstacle": obstacle})
        save_controls(night.path, Controls(baseline=baseline.runs, arms=controls))


def _find_suspects(
    plan: Plan, night: Run, baseline: Results, history: Sequence[Night]
) -> tuple[dict[str, Control], list[_Suspect]]:
    """Every real arm's control, and the suspect arms, the most suspect first."""
    rules, reruns = plan.experiment.gate, Reruns.load(night.path)
    attempts = rules.rerun_attempts(night.manifest.k)
    runnable = {arm.info.id: arm for arm in plan.arms}
    # Only nights gated against this baseline: they ran after it was chosen, so its luck is not theirs.
    since = [
        each
        for each in history
        if each.baseline == baseline.runs and each.at < night.manifest.created_at and each.status == "passed"
    ]
    controls, suspects = {}, []
    for pairing in pair_arms(baseline, Results.of(night)):
        old, new = pairing.baseline.info, pairing.candidate.info
        if not (new.measures_model and pairing.task_ids):
            continue
        arm, old_arm = runnable.get(new.id), None
        if arm and not _is_unchanged(pairing):
            old_arm = rebuild_arm(old, arm, keys_are_remote=bool(plan.runner.dask))
        stored = reruns.controls_for(baseline).get(new.id)
        control = stored or choose_control(pairing, since, attempts, can_rerun=old_arm is not None)
        controls[new.id] = control = control.model_copy(update={"obstacle": ""})
        confirmed = ConfirmedArm(pairing, control, reruns.of_arm(new.id), rules, attempts)
        if confirmed.tasks and not any(reasons_incomplete(pairing, rules)):
            needed = [arm, *[old_arm] * control.rerun]
            suspects.append(_Suspect(confirmed, list(filter(None, needed)) if all(needed) else []))
    suspects.sort(key=lambda each: min(float(test.p_value) for test in each.confirmed.suspect_checks))
    return controls, suspects


def choose_control(pairing: Pairing, since: Sequence[Night], attempts: int, *, can_rerun: bool) -> Control:
    """The nights of the baseline's arm, with reruns of it if those are too few.

    If that arm has changed and cannot run, the nights of its later versions are the next best.
    """
    old, new = pairing.baseline.info, pairing.candidate.info
    any_version = [
        arm
        for night in since
        for arm in night.arms
        if arm.arm in (old.label, new.label) and without_price(arm.model) == without_price(old.model)
    ]
    control = _of_nights([arm for arm in any_version if arm.behaviour_hash == old.behaviour_hash], pairing)
    have = (control.tasks[task].attempts if task in control.tasks else 0 for task in pairing.task_ids)
    if _is_unchanged(pairing) or min(have) >= attempts:
        return control
    return control.model_copy(update={"rerun": True}) if can_rerun else _of_nights(any_version, pairing)


def _of_nights(nights: Sequence[ArmNight], pairing: Pairing) -> Control:
    current = (as_in_night(night.tasks, pairing) for night in nights)
    used = list(filter(None, current))[:CONTROL_NIGHTS]
    return Control(nights=len(used), tasks=pool_tasks(*used))


def _is_unchanged(pairing: Pairing) -> bool:
    old, new = pairing.baseline.info, pairing.candidate.info
    return old.id == new.id or old.behaviour_hash == new.behaviour_hash


def _rerun(plan: Plan, night: Run, suspect: _Suspect) -> tuple[str, bool]:
    """Returns why reruns are missing, if any are, and whether other arms should be left for a resume."""
    confirmed, budget = suspect.confirmed, plan.experiment.gate.confirm_cost_usd
    if not suspect.arms:
        return "the arm has changed since this night began, so it cannot run again. Start a new night", False
    chosen = set(confirmed.tasks)
    reruns, own = Reruns.load(night.path), confirmed.reruns
    left = budget - reruns.committed_usd
    limit = left + (own.known_spend_usd + own.unconfirmed_usd if own else 0)
    experiment = plan.experiment.model_copy(update={"k": confirmed.attempts, "max_cost_usd": limit})
    again = replace(
        plan, experiment=experiment, arms=suspect.arms, tasks=[t for t in plan.tasks if t.id in chosen]
    )
    if own and again.trial_keys() <= {trial.key for trial in own.trials if trial.status == "graded"}:
        return "", False
    if not again.tasks:
        return "its suspect tasks are no longer in the experiment. Start a new night", False
    if (likely := _likely_cost(again, confirmed)) > max(left, 0) or limit <= 0:
        return (
            f"its reruns would cost about {dollars(likely)}, and {_SETTING} leaves {dollars(max(left, 0))}. "
            f"Raise that. {_resume(night)}"
        ), False
    Progress(quiet=False).note(
        f"Suspect:  {suspect.arms[0].info.label} may have regressed, so it runs again."
    )
    try:
        outcome = execute(again, rerun_folder(night.path, suspect.id), part_of=night.path)
    except (InputError, InfraError) as error:  # the night is paid for, and still gets its verdict
        return f"its reruns could not start: {error} {_resume(night)}", False
    if outcome.complete:
        return "", False
    fault = next((trial.error for trial in outcome.run.trials if trial.status == "infra_error"), "")
    spent = dollars(Reruns.load(night.path).committed_usd)
    why = fault or f"They have used {spent} of the {dollars(budget)} that {_SETTING} allows."
    return f"its reruns did not finish. {why} {_resume(night)}", not _has_ended(again, outcome.run)


def _likely_cost(again: Plan, confirmed: ConfirmedArm) -> float:
    """Of the reruns that are missing, at what each task cost its arm before. An unknown price counts as 0."""
    done = (
        {trial.key for trial in confirmed.reruns.trials if trial.is_finished} if confirmed.reruns else set()
    )
    sides: dict[str, ArmResults] = {
        side.info.id: side for side in (confirmed.pairing.baseline, confirmed.pairing.candidate)
    }
    before = (sides[key.arm_id].tasks[key.task_id] for key in again.trial_keys() - done)
    return fsum(task.spend.get("cost", (0, 0))[0] for task in before)


def _has_ended(plan: Plan, run: Run) -> bool:
    """Whether every trial got its turn, as opposed to an interrupt, an outage or the end of the budget."""
    return not plan.arms or plan.trial_keys() <= {t.key for t in run.trials if t.status != "ungraded"}


def _resume(night: Run) -> str:
    return f"To go on, run the same command with --out {shlex.quote(str(night.path))}"
