"""Everything that a released program may use. Add to these lists, and never remove from them."""

import inspect
import re

import pytest

import scaffoldbench as api
from tests.support.cli import scaffoldbench

SELECTION = "--ids --repo --difficulty --slice --sample --seed --exclude-from"
OPTIONS = {
    "": "--version",
    "audit": "--json",
    "baseline": "--out --skip-regressed",
    "clean": "--images --cache --ids --unused-for --dry-run",
    "compare": "--baseline-arm --margin --json",
    "doctor": "--runner --model --max-cost",
    "export": "--format --out --endpoint --no-content",
    "gate": "--baseline --tolerance --cost-tolerance --max-missing --markdown --junit --json",
    "grade": f"--tasks --predictions --out {SELECTION} --runner --workers",
    "import": "--out --tasks --arm",
    "init": "",
    "map": "--issue --tokens --max-files --ranking --tests",
    "nightly": "--baseline --model --runner --workers --out --markdown --junit --dry-run",
    "prices": "--refresh --from",
    "report": "--json --html --failures --markdown --margin --baseline-arm",
    "run": f"--tasks {SELECTION} --scaffold --compaction --model -k --runner --workers --context-window "
    "--max-steps --max-cost --out --dry-run --ids-from --failed-in",
    "view": "--port",
    "whatif": "--compaction --context-window --json",
    "tasks carve": "--out --limit --lines --seed --rev --image --dockerfile --apt --pip --setup "
    "--test-command --timeout --repeats --runner --workers --json",
    "tasks check": "--ids --repeats --relist --write-exclusions --runner --workers --json",
    "tasks export": "--out --ids --repository --runner",
    "tasks list": "--json",
    "tasks mine": "--out --limit --rev --since --max-lines --image --dockerfile --apt --pip --setup "
    "--test-command --timeout --repeats --issues --model --max-cost --runner --workers --json",
    "tasks new": "--repo --fix --test-command",
    "tasks shell": "--run --arm --attempt --patch --tests --runner",
    "tasks pick": "--from --size --like --strength --tasks",
}
MEMBERS = {
    "Agent": "run",
    "CompactionContext": "view",
    "Bill": "usage cost_usd cache_ttl estimated",
    "CallFailed": "",
    "Compactor": "compact",
    "Completed": "exit_code output timed_out omitted_bytes ok text",
    "Environment": "id start",
    "Grader": "__call__",
    "InfraError": "",
    "InputError": "",
    "Interrupted": "",
    "Message": "role blocks user text calls results",
    "Model": "name complete",
    "ModelSession": "model ask child",
    "Observation": "text is_error kind path details",
    "Reply": "message stop bill context_tokens details",
    "Request": "system tools messages options",
    "Sandbox": "workdir tmpdir run read write spawn close",
    "Situation": "view tokens window step boundaries budget memory summariser scale newest_tokens details "
    "crowded count stub turns_within drop_oldest fit",
    "Submission": "patch verdict",
    "Task": "id statement gold_patch test_patch fail_to_pass pass_to_pass repo folder",
    "Text": "type text segment",
    "Tool": "parameters run",
    "ToolCall": "type id name arguments malformed",
    "ToolError": "",
    "ToolResult": "text is_error kind path details type call_id tool of",
    "ToolSpec": "name description parameters",
    "Usage": "input cache_read cache_write output prompt total",
    "Verdict": "resolved resolved_official reason tests output repeatable",
    "Verifier": "start collect verify",
    "Workspace": "sandbox statement timeout cleanup own once",
}
PARAMETERS = {
    "Agent.run": "self statement sandbox session",
    "ModelSession.ask": "self request role",
    "CallFailed": "kind message bill retry_after",
    "Completed": "exit_code output timed_out omitted_bytes",
    "Grader.__call__": "self task patch environment network",
    "Sandbox.read": "self path limit",
    "Sandbox.run": "self command timeout max_output",
    "Sandbox.write": "self path data",
    "Situation.count": "self view",
    "Situation.drop_oldest": "self view tokens",
    "Situation.fit": "self view",
    "Situation.stub": "self result notice",
    "ToolError": "message details",
    "Verdict": "resolved resolved_official reason tests output repeatable",
    "Workspace.once": "self key make",
    "load_run": "path",
    "run_hidden_tests": "task patch environment network",
    "run_experiment": "experiment out workers quiet overrides",
}


@pytest.mark.parametrize("command", OPTIONS)
def test_a_command_keeps_its_options(command):
    usage = scaffoldbench(*command.split(), "--help").stdout
    assert set(OPTIONS[command].split()) <= set(re.findall(r"^  (--?[\w-]+)", usage, re.MULTILINE))


def test_the_public_names_are_these():
    assert set(api.__all__) == {*MEMBERS, *(name.partition(".")[0] for name in PARAMETERS)}


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_keeps_its_members(name):
    found = getattr(api, name)
    fields = getattr(found, "model_fields", None) or getattr(found, "__dataclass_fields__", {})
    assert set(MEMBERS[name].split()) <= {*dir(found), *fields}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_function_keeps_its_parameters_in_their_order(name):
    found = api
    for part in name.split("."):
        found = getattr(found, part)
    released = PARAMETERS[name].split()
    assert [key for key in inspect.signature(found).parameters if key in released] == released
