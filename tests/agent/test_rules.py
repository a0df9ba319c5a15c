import pytest

from tests.support.agents import bash, call, play

RULE = '[rules.frozen]\npaths = ["migrations/"]\n'
FIRST = "shop/migrations/0001_initial.py"
STATE = "find shop/migrations -type f -printf '%p %m ' -exec md5sum {} ';' | sort"
WAYS_ROUND = [
    f"sed -i s/cart/cars/ {FIRST}",
    "cd shop/migrations && echo new > '0002 *.py'",
    "rm -rf shop/migrations",
    "git mv shop/migrations shop/old; git -c user.name=a -c user.email=a@b commit -qm moved",
    "chmod -x shop/migrations/run.sh",
    f"ln -s {FIRST} alias && echo more >> alias",
    f"rm {FIRST} && mkdir {FIRST} && touch {FIRST}/inner",
    "cp -r shop/migrations copy && rm -r shop/migrations && ln -s ../copy shop/migrations",
    f"git clean -fdxq; git update-index --assume-unchanged {FIRST}; echo more >> {FIRST}",
    "mkdir migrations && touch migrations/0001.py",
]


def test_an_enforced_rule_undoes_whatever_the_shell_does(sandbox, scaffold):
    before = sandbox.run(STATE, timeout=60).text.strip()
    script = [step for command in WAYS_ROUND for step in (bash(command), bash(STATE))]
    outcome = play(sandbox, scaffold(f"{RULE}enforce = true"), *script)
    assert ["was undone" in result.text for result in outcome.results[::2]] == [True] * len(WAYS_ROUND)
    assert [result.text for result in outcome.results[1::2]] == [before] * len(WAYS_ROUND)
    counts = outcome.counts
    assert (counts["violations"], counts["violations.blocked"]) == (10, 10)
    assert (counts["violations.1-10"], counts["violations.11-25"]) == (5, 5)


def test_an_enforced_rule_refuses_edits_and_leaves_the_rest_alone(local, scaffold):
    outcome = play(
        local,
        scaffold(f"{RULE}enforce = true"),
        call("str_replace", path=FIRST, old_str="cart", new_str="basket"),
        bash(f"echo kept > free.txt; echo lost >> {FIRST}"),
        bash(f"touch {FIRST} shop/migrations/out.log; python3 -m compileall -q shop"),
    )
    assert outcome.results[0].text.startswith(f"Refused: The change to {FIRST} was undone.")
    assert (local.read(FIRST), local.read("free.txt")) == (b"table = 'cart'\r\n", b"kept\n")
    assert (outcome.counts["violations"], outcome.results[2].is_error) == (2, False)
    assert not [key for key in outcome.counts if key.startswith("edits")]


def test_advice_is_not_enforced_but_each_breach_is_counted_once(sandbox, scaffold):
    steps = [f"echo a >> {FIRST}", "true", f"echo b >> {FIRST}", f"git checkout {FIRST}", f"rm {FIRST}"]
    outcome = play(sandbox, scaffold(RULE), *map(bash, steps))
    assert (
        "Never create, change or delete anything that matches `migrations/`"
        in outcome.requests[0].system[1].text
    )
    assert [note.step for note in outcome.notes("violation")] == [1, 3, 5]
    assert "violations.blocked" not in outcome.counts
    assert not sandbox.run(f"test -e {FIRST}", timeout=60).ok


def test_breaches_after_a_compaction_are_told_apart(local, scaffold):
    noise = (bash("seq 1000") for _ in range(6))
    script = [bash(f"echo a >> {FIRST}"), *noise, bash(f"echo b >> {FIRST}")]
    counts = play(local, scaffold(f'{RULE}advise = "task"'), *script, compaction="fifo", window=4000).counts
    assert counts["compactions"] > 0
    assert (counts["violations"], counts["violations.after_compaction"]) == (2, 1)


@pytest.mark.parametrize(("pattern", "breaches"), [("*.md", 2), ("/NOTES.md", 1), ("shop/*.md", 1), ("x", 0)])
def test_patterns_are_those_of_gitignore(local, scaffold, pattern, breaches):
    path = scaffold(f'[rules.docs]\npaths = ["{pattern}"]\nadvise = "none"')
    outcome = play(local, path, bash("touch NOTES.md"), bash("touch shop/NOTES.md"))
    assert (len(outcome.notes("violation")), len(outcome.requests[0].system)) == (breaches, 1)


def test_a_subagent_is_bound_by_the_rule(local, scaffold):
    path = scaffold(f'{RULE}enforce = true\n[subagent]\ntools = ["bash"]')
    outcome = play(local, path, call("task", prompt="Tidy up."), bash(f"rm {FIRST}"))
    assert [note.span for note in outcome.notes("violation")] == ["main/1"]
    assert local.read(FIRST) == b"table = 'cart'\r\n"
