"""The tests of a confirmed gate: which nights are suspect, and what their reruns decide.

Rerunning the tasks that fell, and comparing them with the baseline again, would confirm a lucky baseline.
So the baseline and the night only choose what is rerun. The reruns are then compared with a control: other
trials of the baseline's arm, which had no part in that choice. That test is exact whatever the baseline was.

A second test compares all of the night's trials with the baseline itself. It is needed where there is no
control, or where a cause outside the arm has lowered the control too. It gets a tenth of its share of the
significance level, so that it keeps within that share even given an event with a chance of one in ten, such
as a baseline in the top decile: P(alarm | lucky) <= P(alarm) / P(lucky).

docs/nightly.md has the whole argument.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from scaffoldbench.analysis.checks import SPEND_METRICS, Flags, HypothesisTest, Metric, final_checks, matching
from scaffoldbench.analysis.estimators import ALPHA
from scaffoldbench.analysis.pairing import Paired, Side
from scaffoldbench.analysis.settings import GateRules

CONTROL_NIGHTS = 10
"""The most nights that join a control. They are the first after the baseline, so a control cannot drift."""

LUCK = 0.1
"""The chance of the luckiest baseline against which the false alarm rate is still guaranteed."""

_CONTROL_ALPHA_SHARE = 0.8
_FAR_BELOW = ALPHA * LUCK * (1 - _CONTROL_ALPHA_SHARE)
"""No night with a larger p-value can fail against the baseline, where there is a control."""
_SUSPECT_LEVELS: dict[Metric, float] = {"solve_rate": 0.3, "pass_hat_k": 0.05, "cost": 0.05, "tokens": 0.05}
"""These trade power against the cost of reruns. They have no bearing on the bound on false alarms."""


def screening_checks(night: Paired, usual: Side, rules: GateRules) -> list[HypothesisTest]:
    """The tests whose alarm makes a night suspect.

    Their p-values come from `usual`, which is the baseline pooled with the nights since. Otherwise a lucky
    baseline would have most nights pay for reruns. A night far below the baseline itself is suspect all the
    same, since the nights in between may have fallen too.
    """
    wider = list(final_checks(replace(night, baseline=usual), rules, 1, night.k))

    def screened(test: HypothesisTest) -> HypothesisTest:
        pooled = (matching(wider, test.metric) or test).p_value
        p_value = np.where(test.p_value <= _FAR_BELOW, np.minimum(test.p_value, pooled), pooled)
        return replace(test, p_value=p_value, level=_SUSPECT_LEVELS[test.metric])

    return list(map(screened, final_checks(night, rules, 1)))


def suspect_tasks(night: Paired, screening: Iterable[HypothesisTest]) -> Flags:
    """The tasks to rerun for a control: those that either side solved, or all if the cost is suspect.

    The rule treats both sides alike. Choosing only the tasks that fell would ignore gains that offset them.
    """
    chosen: Flags = night.baseline.solved + night.candidate.solved > 0
    for test in screening:
        if test.metric in SPEND_METRICS:
            chosen = chosen | test.alarm[..., None]
    return chosen


def control_checks(reruns: Paired, rules: GateRules, alpha: float, k: int) -> list[HypothesisTest]:
    """The reruns against the control."""
    return list(final_checks(reruns, rules, alpha * _CONTROL_ALPHA_SHARE, k))


def baseline_checks(
    night: Paired, together: Side, rules: GateRules, alpha: float, *, has_control: bool
) -> list[HypothesisTest]:
    """The night and its reruns `together`, against the baseline. With no control, every task was rerun."""
    level = alpha * LUCK * (1 - _CONTROL_ALPHA_SHARE * has_control)
    tests = list(final_checks(replace(night, candidate=together), rules, level, night.k))
    if not has_control:
        return tests
    # Trials of chosen tasks would bias the test, so they can only overturn what the night alone shows.
    alone = list(final_checks(night, rules, level))
    return [
        replace(test, p_value=np.maximum(test.p_value, first.p_value))
        for test in tests
        if (first := matching(alone, test.metric))
    ]
