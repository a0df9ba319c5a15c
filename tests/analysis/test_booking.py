import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaffoldbench.analysis.audit.arms import audit
from scaffoldbench.analysis.audit.shell import SEVERAL, booked
from scaffoldbench.record.messages import ToolCall, ToolResult
from tests.support.audits import ran, stored
from tests.support.windows import Session, lines


def book(command, count=200):
    call = ToolCall(id="1", name="bash", arguments={"command": command})
    return booked(call, ToolResult(call_id="1", tool="bash", text=lines(count), kind="command"))


@pytest.mark.parametrize(
    ("command", "program", "kind"),
    [
        ("git log --oneline | head -3; sed -n 30,260p f.py", "sed", "file"),
        ("git log --oneline -5 && pwd && cat f.py", "cat", "file"),
        ("git log; sed -n 30,260p f.py", SEVERAL, "command"),
        ("sed -n 1,99p a.py; echo ----; sed -n 1,99p b.py", "sed", "file"),
        ("ls src; cat a.py", SEVERAL, "file"),
        ("nohup python -m pytest", "pytest", "test"),
        ("timeout -s KILL 5m env -u A B=1 nice -n 5 python3.11 -u -m pytest -x", "pytest", "test"),
        ("time /usr/bin/env stdbuf -oL .venv/bin/python -W error run.py", "python", "command"),
        ("uv run --with rich python -m pytest", "pytest", "test"),
        ("conda run -n testbed coverage run -m pytest", "pytest", "test"),
        ("poetry run ruff check", "ruff", "command"),
        ("cd sympy && bin/test core | tail -200", "bin/test", "test"),
        ("ls > a; " + "sort a a > a; " * 60 + "cat a", "ls", "search"),
        ("rm -r build 2>&1 | tail", "rm", "command"),
        ("npx -y jest", "jest", "test"),
        ("find . -name '*.py' | xargs -n 5 grep -n total | sort | head -99", "grep", "search"),
        ("git ls-files | xargs wc -l", "wc", "command"),
        ("find . -name '*.py' -exec grep -n total {} +", "grep", "search"),
        ("bash -lc 'cd src && git -C .. --no-pager diff | cat'", "git diff", "command"),
        ("sh -c \"bash -c 'ls -R'\"", "ls", "search"),
        ("bash build.sh", "bash", "command"),
        ("cd /testbed && source env.sh && export A=1 && make 2>&1 | tail -200", "make", "command"),
        ("rm -rf build; mkdir build && cp a b || true; cargo build", "cargo build", "command"),
        ("pip install -q . > /dev/null 2>&1 && python run.py", "python", "command"),
        ("grep -q total a.py && git diff", "git diff", "command"),
        ("nohup pytest > /tmp/log 2>&1 & sleep 60; tail -200 /tmp/log", "pytest", "test"),
        ("cat a.py | grep total", "grep", "search"),
        ("cat a.py | head -300", "head", "file"),
        ("nl -ba a.py | sed -n 1,200p", "nl", "file"),
        ("echo 'print(1)' | python", "python", "command"),
        ("cat > check.py <<'E'\nls; git log\nE\npython check.py", "python", "edit"),
        ("cd a && python - <<E 2>&1 | tail -300\nimport os; it's\nE", "python", "command"),
        ("cat <<E | python\nprint(1)\nE", "python", "command"),
        ("grep total <<< $A; cd b", "grep", "search"),
        ("sed -i s/a/b/ a.py && git diff", "git diff", "edit"),
        ("(cd docs; sphinx-build . out) 2>&1 | tail -200", "sphinx-build", "command"),
        ("{ ls; git log; } > /tmp/out; tree", "tree", "search"),
        ("for f in a b; do echo $f; head -5 $f; done; git status", SEVERAL, "command"),
        ("if [ -f a.py ]; then cat a.py; else echo none; fi", "cat", "file"),
        ("files=$(git ls-files); wc -l $files", "wc", "command"),
        ("grep -n 'a; ls | b' $(git ls-files)  # then; pytest", "grep", "search"),
        ("cd a && rm b", "rm", "command"),
        ("echo done", "echo", "command"),
        ("'>' a", ">", "command"),
        ("", "other", "command"),
    ],
)
def test_output_is_booked_to_what_printed_it(command, program, kind):
    assert (book(command).program, book(command).kind) == (program, kind)


def test_a_short_result_may_be_either_commands():
    assert book("git log --oneline | head -3; sed -n 30,260p f.py", 6).program == SEVERAL


def test_a_stored_trace_is_booked_by_its_commands_and_not_by_the_kinds_that_it_holds(tmp_path):
    session = Session()
    session.step(ran("git log --oneline | head -3; sed -n 30,260p a.py", lines(230)))
    session.step(ran("nohup python -m pytest", lines(9)))
    session.step()
    (arm,) = audit(stored(tmp_path, session)).arms
    assert [source.name for source in arm.by_command] == ["sed", "pytest"]
    assert arm.segments["retrieved_code"] == pytest.approx(arm.by_command[0].input_tokens, abs=2)
    assert arm.read_coverage_on_failures == 1
    assert not arm.cleanups


WORDS = [
    "ls",
    "python",
    "-m",
    "-c",
    "bash",
    "timeout",
    "git",
    "head",
    "-n",
    "eval",
    "uv run",
    "E",
    "é\0",
    "\n",
]
SIGNS = ["|", "&&", ";", "(", ")", "{", "}", ">", "<<", "2>&1", "'", '"', "$(", "`", "!", "do", "done", "\\"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS + SIGNS), max_size=12))
def test_any_text_is_booked_to_something(tokens):
    assert book(" ".join(tokens)).program


@pytest.mark.parametrize(
    "command", ["( " * 3000 + "ls" + " )" * 3000, "ls && " * 3000, "eval " * 3000 + "ls"]
)
def test_a_command_that_nests_too_deeply_is_several(command):
    assert book(command).program == SEVERAL
