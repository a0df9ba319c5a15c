from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.errors import InputError
from scaffoldbench.navigation.embedder import Embedder
from scaffoldbench.navigation.embedding_index import chunks_of
from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.semantic_search import search_code


def function(name, lines):
    return f"def {name}():\n" + f"    print('a line of the function {name}, of some length')\n" * lines


@pytest.mark.usefixtures("embedding_model")
def test_code_is_found_by_words_that_it_does_not_hold(workspace):
    assert search_code(workspace, "send an email", max_results=1, max_lines=1).text == (
        "shop/mail.py:1-6 deliver\n1\timport smtplib\n[Lines 2-6 are omitted. Read the file to see them.]"
    )
    assert search_code(workspace, "log in with credentials").details["hits"][0]["path"] == "shop/accounts.py"
    assert search_code(workspace, "send an email", "tests/", tests=True).text.startswith(
        "tests/test_cart.py:"
    )
    with pytest.raises(ToolError, match="tests are left out"):
        search_code(workspace, "send an email", "tests")


@pytest.mark.usefixtures("embedding_model", "cold_cache")
def test_after_an_edit_only_the_changed_chunk_is_embedded(workspace, monkeypatch):
    text = function("first", 6) + function("second", 6)
    workspace.sandbox.write("long.py", text.encode())
    search_code.prepare(workspace)
    embedded, embed = [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda self, text: embedded.append(text) or embed(self, text))
    workspace.sandbox.write("long.py", (function("bake_bread", 6) + text).encode())
    assert search_code(workspace, "baking").text.startswith("long.py:1-7 bake_bread\n")
    assert [text.split()[0] for text in embedded] == ["baking", "bake_bread"]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6))
def test_chunks_cover_a_file_once_and_stay_small(lengths):
    text = "".join(function(f"f{number}", lines) for number, lines in enumerate(lengths))
    chunks, texts = zip(*chunks_of(text, "python"), strict=True)
    assert (chunks[0].first_line, chunks[-1].last_line) == (1, text.count("\n"))
    assert all(before.last_line + 1 == after.first_line for before, after in pairwise(chunks))
    assert max(map(len, texts)) < 1100


def test_a_model_that_cannot_be_loaded_is_named_before_the_run(tmp_path):
    with pytest.raises(InputError, match=r"cannot be loaded(.|\n)*tokenizer\.json"):
        search_code.check(model=str(tmp_path))
