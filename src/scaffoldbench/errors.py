"""The exceptions that cross package boundaries. Each message is written for the user."""


class InputError(Exception):
    """The user gave us something we cannot use. The message names the file, the place and the fix."""


class InfraError(Exception):
    """Something outside the experiment failed. The trial never counts as a failure, and runs again."""


class LastingInfraError(InfraError):
    """Trying again now would pay for the same fault again, so the trial waits for a resume."""


class FatalInfraError(LastingInfraError):
    """Every other trial would fail the same way (a bad key, a spend cap), so the run stops, resumably."""


class Interrupted(Exception):
    """The run was cancelled or ran out of budget. The trial is left unfinished, never failed."""


class TrialEnded(Exception):
    """The agent ended the trial, by reaching a limit or breaking its sandbox. The trial counts."""

    def __init__(self, stop: str, detail: str = "") -> None:
        super().__init__(stop, detail)
        self.stop = stop
        self.detail = detail

    def __str__(self) -> str:
        return self.detail or self.stop
