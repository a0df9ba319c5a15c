"""An arm's id changes exactly when its requests do. `make pin` updates `requests/`."""

import json

import pytest

from scaffoldbench.experiment.released import HASHES_FILE
from tests.release.pin import ADVICE, DEFAULTS, PINNED, built_in_files, changed_defaults, defaults, pinned
from tests.release.scenarios import SCENARIOS, play


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_arm_sends_the_requests_that_are_pinned_for_its_id(name, tmp_path, request):
    if SCENARIOS[name].scaffold in ("embeddings", "navigator"):
        request.getfixturevalue("embedding_model")
    arm_id, requests = play(SCENARIOS[name], tmp_path)
    pinned_id, pinned_requests = pinned(name)
    assert requests == pinned_requests, f"The arm behaves differently. {ADVICE}"
    assert arm_id == pinned_id, "The id changed, and the requests did not. If you meant it, run `make pin`."


def test_every_pinned_file_has_its_scenario():
    assert {path.stem for path in PINNED.glob("*.txt")} == set(SCENARIOS)


def test_a_default_changes_only_with_the_version_of_its_part():
    assert changed_defaults() == [], ADVICE
    assert json.loads(DEFAULTS.read_text()) == defaults(), "Run `make pin`, so that this stays checked."


def test_the_built_in_files_are_known_as_released():
    released = json.loads(HASHES_FILE.read_text())
    unknown = [name for name, current in built_in_files().items() if current not in released.get(name, ())]
    assert unknown == [], "In a clone these would count as the user's own edits. Run `make pin`."
