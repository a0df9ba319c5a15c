import gzip

import pytest

from scaffoldbench.config import Spec
from scaffoldbench.errors import InputError
from scaffoldbench.files import read_json_lines, read_text

TEXT = "café\nnaïve\n"


@pytest.mark.parametrize(
    "data",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        TEXT.replace("\n", "\r\n").encode(),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert read_text(tmp_path / "file") == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("é\n".encode() + b"\xff", "line 2: not text"),
        (gzip.compress(b"x" * 500)[:-9], "damaged gzip"),
        (gzip.compress(b"x" * (2 << 20)), "larger than the limit of 1 MiB"),
    ],
    ids=["stray byte", "cut gzip", "too large"],
)
def test_an_unreadable_file_is_named(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file", limit=1 << 20)


def test_bad_json_is_named_by_line(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{}\n\n{"a": }\n')
    with pytest.raises(InputError, match=r"rows\.jsonl, line 3, column 7"):
        list(read_json_lines(tmp_path / "rows.jsonl"))


@pytest.mark.parametrize(
    ("text", "name", "parameters"),
    [
        ("mask:keep=5:batch=10", "mask", {"keep": "5", "batch": "10"}),
        ("openai/qwen3:8b:effort=low", "openai/qwen3:8b", {"effort": "low"}),
        ("mine.py:Mine:model=openai/qwen3:8b", "mine.py:Mine", {"model": "openai/qwen3:8b"}),
    ],
)
def test_parameters_follow_a_name(text, name, parameters):
    assert Spec.parse(text) == Spec(name, parameters)
    assert str(Spec.parse(text)) == text
