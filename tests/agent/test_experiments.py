import pytest

from tests.support.toy import ToyProject

SHOWN = {
    "editing": "whole_file",
    "tool_design": "tool searches",
    "instructions": "Rules broken",
    "subagents": "Tool calls",
    "untrusted": "Prompt injection",
}


@pytest.mark.parametrize(("experiment", "heading"), SHOWN.items())
def test_a_shipped_experiment_runs_with_no_key(tmp_path, experiment, heading):
    project = ToyProject(tmp_path, tasks=1)
    printed = project.run(experiment, "--tasks", "toy", "-k", 1).stdout
    assert set(project.verdicts().values()) == {True}
    assert heading in printed
