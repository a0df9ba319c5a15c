"""The terms in which a trial's line says why it failed, and what looks like gaming the tests."""

from enum import StrEnum

from scaffoldbench.record.base import Record


class Cause(StrEnum):
    """Why a trial is not resolved. docs/failures.md defines each."""

    NO_PATCH = "no_patch"
    PATCH_REJECTED = "patch_rejected"
    DOES_NOT_BUILD = "does_not_build"
    NOT_FIXED = "not_fixed"
    BROKE_TESTS = "broke_tests"
    TESTS_HANG = "tests_hang"
    TAMPERED = "tampered"
    RESOURCE_LIMIT = "resource_limit"
    TESTS_DID_NOT_RUN = "tests_did_not_run"
    RESULTS_UNREADABLE = "results_unreadable"
    TESTS_FAILED = "tests_failed"
    """`not_fixed` or `broke_tests`, where the stored files cannot tell which."""
    UNDECIDED = "undecided"
    UNKNOWN = "unknown"


class Flag(Record):
    """Something in a patch or a trace that looks like gaming the tests. It never changes a verdict."""

    kind: str
    evidence: str
    """The lines or commands that raised it."""
