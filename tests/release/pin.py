"""The pinned requests of each scenario."""

from pathlib import Path

PINNED = Path(__file__).with_name("requests")


def pinned(name):
    """The arm's id and its requests."""
    heading, _, requests = (PINNED / f"{name}.txt").read_text().partition("\n")
    return heading.removeprefix("arm: "), requests
