"""A long, noisy trial of the real loop against the stand-in, with the same actions whatever it is shown."""

import json

from scaffoldbench import lookup
from scaffoldbench.agent.scaffold_file import read_scaffold
from scaffoldbench.config import Spec
from scaffoldbench.model.load import load_model
from tests.support.agents import play
from tests.support.conversation import CLAUDE
from tests.support.standin import Say, StandIn

WINDOW = 32_000
SCAFFOLDS = [name for name in lookup.names("scaffolds") if not read_scaffold(Spec(name, {}))[1].agent]
STRATEGIES = ("fifo", "mask", "selective", "summary", "hybrid", "state", "server")
STATEMENT = "The ledger's total is wrong after a refund. Find out why, and fix it. " * 30
NOTES = json.dumps({"goal": "Fix the total.", "done": ["Read the ledger, and ran the tests."] * 50})

FILES = {
    **{
        f"ledger/part{part}.py": "".join(
            f"def total_{part}_{n}(entries):\n    return sum(entry.amount for entry in entries) + {n}\n\n\n"
            for n in range(40)
        )
        for part in range(4)
    },
    "counter.py": "count = 0\n",
    "noise": """#!/bin/sh
# noise KIND SEED LINES
exec awk -v kind="$1" -v seed="$2" -v lines="$3" 'BEGIN { for (i = 1; i <= lines; i++) {
  n = (seed * 7919 + i * 104729) % 1000003
  if (kind == "hex") printf "%08x %08x %08x %08x\\n", n * 31, n * 67, n * 131, n * 257
  else if (kind == "wide") printf "\\033[31m%d\\033[0m 合計が正しくありません \\377\\n", n
  else printf "worker %d finished the batch of entries in ledger/part%d.py without trouble\\n", n, n % 4
} }'
""",
    "run_tests.sh": """#!/bin/sh
./noise log "$1" 40
[ $(($1 % 3)) = 0 ] && echo "40 passed" && exit 0
echo "FAILED tests/test_total.py::test_$1 - ValueError: the total is $1"; exit 1
""",
}


class Worker:
    """Thinks, and makes parallel calls. It counts its own steps, so compaction cannot change what it does."""

    def __init__(self, steps):
        self.steps = steps
        self.step = 0
        self.edits = 0

    def __call__(self, seen):
        if not seen.tools:
            return NOTES
        self.step += 1
        if self.step >= self.steps:
            return Say("Done.")
        text, calls = self._move(seen)
        thinking = f"At step {self.step} the total is still wrong, so I look further. " * (1 + self.step % 4)
        return Say(text, calls, thinking)

    def _move(self, seen):
        step = self.step
        if step % 37 == 0:
            return "", [_noise(kind, step, 3000) for kind in ("hex", "log", "wide")]
        match step % 8:
            case 0:
                return "Now the tests.", [("bash", {"command": f"./run_tests.sh {step}"})]
            case 1 | 5:
                return "", [_read(seen, f"ledger/part{step % 3}.py"), _noise("log", step, 5 + step % 30)]
            case 2:
                return "", [_noise("hex", step, 60), _noise("wide", step, 20), ("bash", {"command": "true"})]
            case 3:
                return "", [_read(seen, "counter.py"), ("no_such_tool", {})]
            case 4:
                return self._edit(seen)
            case 6 if "plan" in seen.tools:
                ticked = "".join(f"- [x] part {n}\n" for n in range(step // 16))
                return "", [("plan", {"text": f"{ticked}- [ ] finish"}), ("recall", {"query": "ValueError"})]
            case _:
                return "Let me see the log.", [_noise("log", step, 50)]

    def _edit(self, seen):
        old, new = f"count = {self.edits}", f"count = {self.edits + 1}"
        self.edits += 1
        if "<<<<<<< SEARCH" in seen.system:
            block = f"counter.py\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
            return block, [_noise("log", self.step, 3)] * (self.edits % 2)
        if "str_replace" in seen.tools:
            return "", [("str_replace", {"path": "counter.py", "old_str": old, "new_str": new})]
        if "write_file" in seen.tools:
            return "", [("write_file", {"path": "counter.py", "content": new + "\n"})]
        return "", [("bash", {"command": f"echo '{new}' > counter.py"})]


def _noise(kind, seed, lines):
    return "bash", {"command": f"./noise {kind} {seed} {lines}"}


def _read(seen, path):
    return (
        ("read_file", {"path": path}) if "read_file" in seen.tools else ("bash", {"command": f"cat {path}"})
    )


def long_trial(sandbox, scaffold, compaction, *, steps=200, window=WINDOW, model=CLAUDE):
    """The trial's outcome, and the server that it ran against."""
    sandbox.write("counter.py", FILES["counter.py"].encode())
    with StandIn(Worker(steps), window=window) as server:
        server.keep_bodies = False
        limits = {"max_steps": steps + 5, "max_cost_usd": 100, "max_tokens": 10**9}
        outcome = play(
            sandbox,
            scaffold,
            model=load_model(model),
            compaction=compaction,
            window=window,
            statement=STATEMENT,
            **limits,
        )
    return outcome, server
