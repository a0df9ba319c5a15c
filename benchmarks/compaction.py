"""Every strategy with every scaffold, in a long and noisy trial against the strict stand-in.

    python -m benchmarks.compaction [--steps 200] [--scaffolds A,B]

It also records each scaffold's trial uncompacted, and sets what `whatif` predicts beside the real bills.
The column `own` is its prediction for a trial's own strategy, from that trial.
"""

import argparse
import importlib
import sys

from scaffoldbench.analysis.simulation import Simulation
from scaffoldbench.analysis.summaries import summaries_in
from scaffoldbench.context.load import load_compactor

# The tests' helpers have no types.
trials = importlib.import_module("tests.support.long_trial")
sandboxes = importlib.import_module("tests.support.sandboxes")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--scaffolds", default=",".join(trials.SCAFFOLDS))
    parser.add_argument("--no-whatif", action="store_true", help="skip the uncompacted trial, the slowest")
    options = parser.parse_args()
    print(
        "scaffold", "compaction", "stop", "rejected", "compactions", "peak", "bill", "whatif", "own", sep="\t"
    )
    with sandboxes.sandbox_with(trials.FILES) as sandbox:
        clean = [_scaffold(sandbox, name, options) for name in options.scaffolds.split(",")]
    return 0 if all(clean) else 1


def _scaffold(sandbox: object, scaffold: str, options: argparse.Namespace) -> bool:
    whole, clean = None, True
    if not options.no_whatif:
        whole = trials.long_trial(sandbox, scaffold, "none", steps=options.steps, window=10**6)[0].trace
    for compaction in ("none", *trials.STRATEGIES):
        outcome, server = trials.long_trial(sandbox, scaffold, compaction, steps=options.steps)
        bill, errors = outcome.ledger.cost_usd, []
        if whole and compaction != "server":
            # As in a run with both arms, the uncompacted trial is given the other's summaries.
            for replay in Simulation(whole, summaries=summaries_in(outcome.trace)), Simulation(outcome.trace):
                predicted = replay.under(load_compactor(compaction), trials.WINDOW).cost_usd
                errors.append(f"{predicted / bill - 1:+.1%}")
        peak = max(served.usage.prompt for served in server.served)
        figures = outcome.end.stop, len(server.rejected), outcome.counts.get("compactions", 0), peak
        print(scaffold, compaction, *figures, f"${bill:.2f}", *errors, sep="\t", flush=True)
        expected = "context_overflow" if compaction == "none" else "done"
        clean &= (outcome.end.stop, server.rejected, server.billed) == (expected, [], outcome.ledger.usage)
    return clean


if __name__ == "__main__":
    sys.exit(main())
