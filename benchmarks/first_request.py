"""The fixed tokens of each scaffold's first request, by segment.

    python -m benchmarks.first_request

docs/measurements.md has the method.
"""

import tempfile
from collections import Counter
from pathlib import Path

from scaffoldbench import run_experiment
from scaffoldbench.analysis.audit.trial import TrialAudit
from scaffoldbench.record.folder import Run
from scaffoldbench.record.messages import ToolSpec
from scaffoldbench.record.tokens import block_tokens, text_tokens, tool_tokens
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.task.load import load_tasks
from scaffoldbench.task.select import Selection
from tests.support.standin import StandIn

TASK = "semver-bump-unnumbered"
CLAUDE = "anthropic/claude-sonnet-5-5"
ON_CLAUDE = ("bash", "str_replace", "search_replace", "repomap", "mini_swe_agent", "aider", "openhands")
ARMS = [
    *((scaffold, CLAUDE) for scaffold in (*ON_CLAUDE, "claude_code", "codex")),
    ("codex", "openai/gpt-5.5"),
    ("codex", "openai/gpt-6.1-sol"),
]
SEGMENTS = ("system_prompt", "tool_definitions", "skill_descriptions", "retrieved_code", "user_turns")


def first_request(scaffold: str, model: str, out: Path) -> Counter[str]:
    settings = {"select": {"ids": [TASK]}, "k": 1, "runner": "docker", "limits": {"max_steps": 1}}
    run = Run.load(run_experiment(scaffolds=[scaffold], models=[model], out=out, quiet=True, **settings))
    tokens: Counter[str] = Counter()
    for each in TrialAudit(run.trace(run.trials[0])).main.residencies:
        count = tool_tokens(each.part) if isinstance(each.part, ToolSpec) else block_tokens(each.part)
        tokens["system_prompt" if each.segment == "agent_messages" else each.segment] += count
    return tokens


def main() -> None:
    [task], rows = load_tasks("starter", Selection(ids=(TASK,))), []
    with StandIn(lambda _: "Done."), tempfile.TemporaryDirectory() as folder:
        for number, (scaffold, model) in enumerate(ARMS):
            tokens = first_request(scaffold, model, Path(folder, str(number)))
            tokens["user_turns"] -= text_tokens(task.statement.strip())
            counts = [*(tokens[segment] for segment in SEGMENTS), tokens.total()]
            rows.append([scaffold, model.partition("/")[2], *(f"{count:,}" for count in counts)])
    columns = ["scaffold", "model", *(segment.replace("_", " ") for segment in SEGMENTS), "total"]
    print_tables([Table("Estimated tokens, without the task's statement", columns, rows)])


if __name__ == "__main__":
    main()
