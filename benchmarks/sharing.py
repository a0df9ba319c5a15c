"""What `share_prefix` saves on a scripted experiment, billed by the tests' stand-in server.

python -m benchmarks.sharing
"""

import tempfile

from scaffoldbench import run_experiment
from scaffoldbench.formatting import count, dollars, percent
from scaffoldbench.record.folder import Run
from scaffoldbench.report.table import Table, print_tables
from scaffoldbench.task.load import load_tasks
from tests.support.standin import Say, Seen, StandIn

STRATEGIES = ["none", "fifo", "mask", "summary"]
WINDOW = 32_000
STEPS = (10, 20, 30, 40, 50, 60)
"""One for each starter task."""


def main() -> None:
    tasks = load_tasks("starter")

    def script(seen: Seen) -> Say:
        if not seen.tools:
            return Say("The agent is reading the repository's source, a page at a time.")
        task, steps = next(
            pair for pair in zip(tasks, STEPS, strict=True) if pair[0].statement.strip() in seen.texts[0]
        )
        step = int(seen.calls[-1][1]["command"].split()[1]) + 1 if seen.calls else 1
        read = f"git ls-files '*.py' | xargs cat | sed -n {step * 25},+70p"
        fix = f"git apply <<'END'\n{task.gold_patch.decode()}END"
        command = f": {step} ; {read if step < steps - 1 else fix}"
        return Say(calls=[("bash", {"command": command})]) if step < steps else Say("Done.")

    rows, verdicts = [], []
    for share in (False, True):
        with tempfile.TemporaryDirectory() as out, StandIn(script) as server:
            options = {"scaffolds": ["bash"], "compactions": STRATEGIES, "context_window": WINDOW, "k": 1}
            # One trial at a time without sharing, which lets each read all that the others have cached.
            run = Run.load(run_experiment(out=out, share_prefix=share, workers=4 if share else 1, **options))
        verdicts.append({trial.key: (trial.resolved, trial.stop) for trial in run.trials})
        compacted = sum(trial.counts.get("compactions", 0) > 0 for trial in run.trials)
        rows.append((share, len(server.served), server.billed.prompt, run.spent_usd or 0, compacted))
    saving = percent(1 - rows[1][3] / rows[0][3])
    table = Table(
        f"{', '.join(STRATEGIES)} in {WINDOW:,} tokens",
        ["share_prefix", "calls", "prompt tokens", "spent", "trials that compacted"],
        [
            [str(on), count(calls), count(tokens), dollars(usd), count(n)]
            for on, calls, tokens, usd, n in rows
        ],
        [f"Saved: {saving}.", f"The same verdicts: {verdicts[0] == verdicts[1]}."],
    )
    print_tables([table])


if __name__ == "__main__":
    main()
