import pytest

from scaffoldbench.context.load import load_compactor
from scaffoldbench.context.repair import InvalidView
from scaffoldbench.errors import InputError
from tests.support.windows import Session, did, lines, results_in

SOURCE = """\
def last(request, situation, messages: int = 4):
    return request.model_copy(update={"messages": request.messages[-messages:]})

def no_results(request, situation):
    kept = [m.model_copy(update={"blocks": ()}) if m.results else m for m in request.messages[:-1]]
    return request.model_copy(update={"messages": [*kept, request.messages[-1]]})

def whole(request, situation):
    return request

class Every:
    def __init__(self, steps=3):
        self.steps, self.seen = steps, 0

    def compact(self, request, situation):
        self.seen += 1
        return situation.view if self.seen % self.steps else situation.drop_oldest(situation.view, 0)

def crashes(request, situation):
    return 1 / 0

def forgets(request, situation):
    pass

def empties(request, situation):
    return request.model_copy(update={"messages": ()})

NUMBER = 3
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    ("name", "repair"),
    [
        ("last", "no_opening"),
        ("last:messages=3", "result_without_call"),
        ("no_results", "call_without_result"),
    ],
)
def test_a_careless_cut_is_mended_and_the_repair_recorded(mine, name, repair):
    session = Session(f"{mine}:{name}").steps(6, did(lines(9)), did("ok"), thinking="Hm.")
    session.assert_valid()
    assert repair in session.compactions[-1].details["repairs"]


def test_returning_the_history_changes_nothing(mine):
    session = Session(f"{mine}:whole").steps(4, did("ok"), thinking="Hm.")
    assert session.view().messages == tuple(session.history)
    assert not session.compactions


def test_a_class_has_typed_parameters_and_a_fresh_instance_for_each_trial(mine):
    for _ in range(2):
        session = Session(f"{mine}:Every:steps=4").steps(9, did("ok"))
        assert [(event.strategy, event.step) for event in session.compactions] == [("Every", 4), ("Every", 8)]
        assert results_in(session.views[-1]) == ["ok", "ok"]


def test_what_it_drops_can_be_recalled(mine):
    session = Session(f"{mine}:last", tools=("bash", "recall"))
    session.step(did("the needle"))
    session.steps(4, did("hay"))
    assert "the needle" in [entry.text for entry in session.window.memory.archive.values()]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("crashes", ZeroDivisionError, "by zero"),
        ("forgets", InvalidView, "returned NoneType, not a Request"),
        ("empties", InvalidView, "must end with a user message"),
    ],
)
def test_its_bug_is_raised_as_a_tools_is_and_does_not_stop_the_run(mine, name, error, message):
    with pytest.raises(error, match=message):
        Session(f"{mine}:{name}").view()


@pytest.mark.parametrize(
    ("name", "message"),
    [("NUMBER", "is not a compactor"), ("last:messages=few", "valid integer"), ("Every:step=2", "`steps`")],
)
def test_a_bad_reference_is_refused_before_the_run(mine, name, message):
    with pytest.raises(InputError, match=message):
        load_compactor(f"{mine}:{name}")


def test_changing_its_source_makes_a_new_arm(mine):
    before = load_compactor(f"{mine}:last").content(for_id=True)
    mine.write_text(SOURCE.replace("[-messages:]", "[-messages - 1 :]"))
    assert load_compactor(f"{mine}:last").content(for_id=True) != before
