"""Trying again after an infrastructure fault, with exponential backoff."""

from collections.abc import Callable
from typing import TypeVar

from scaffoldbench.cancellation import Cancellation
from scaffoldbench.errors import InfraError, LastingInfraError
from scaffoldbench.experiment.runner import RunnerSettings

T = TypeVar("T")


def with_retries(attempt: Callable[[bool], T], runner: RunnerSettings, cancellation: Cancellation) -> T:
    """Call `attempt` until it raises no transient fault. Its argument says whether a retry would follow."""
    for retry in range(runner.retries):
        try:
            return attempt(True)
        except InfraError as error:
            if not is_transient(error):
                raise
        cancellation.pause(runner.retry_seconds * 4**retry)
    return attempt(False)


def is_transient(fault: Exception | None) -> bool:
    return isinstance(fault, InfraError) and not isinstance(fault, LastingInfraError)
