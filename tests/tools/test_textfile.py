import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaffoldbench.tools.edit import rewritten
from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.textfile import TextEdit, TextFile

PIECES = [b"a", b"b\t", b"\n", b"\r\n", b"\r", b"\x0c", "é".encode(), b"\xe9", b"\x81"]
FILES = st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join)


def replaced(data, old, new):
    file = TextFile.decode(data)
    start = file.text.index(old)
    return file.edited([TextEdit(start, start + len(old), new)])


@given(FILES, st.data())
def test_writing_back_any_part_unchanged_keeps_every_byte(data, draw):
    file = TextFile.decode(data)
    start, end = sorted(draw.draw(st.integers(0, len(file.text))) for _ in range(2))
    assert file.edited([TextEdit(start, end, file.text[start:end])]) == data


@given(FILES, FILES)
def test_a_change_in_the_middle_keeps_both_sides_however_much_is_quoted(before, after):
    data = before + b"<old>" + after
    text = TextFile.decode(data).text
    assert replaced(data, "<old>", "<new>") == replaced(data, text, text.replace("old", "new"))
    assert replaced(data, "<old>", "<new>") == before + b"<new>" + after


@pytest.mark.parametrize(
    ("mark", "encoding", "head"),
    [
        (b"", "utf-8", "é"),
        (codecs.BOM_UTF8, "utf-8", "é"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "é"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "é"),
        (b"", "cp1252", "€"),
        (b"", "koi8-r", "# -*- coding: koi8-r -*-\r\nж"),
    ],
)
def test_new_text_takes_the_files_encoding_and_line_ends(mark, encoding, head):
    letter = head[-1]
    data = mark + f"{head}\r\n\told\r\nend".encode(encoding)
    expected = mark + f"{head}\r\n\t{letter}\r\n\tnew\r\nend".encode(encoding)
    assert replaced(data, f"{letter}\n\told", f"{letter}\n\t{letter}\n\tnew") == expected


def test_a_whole_file_keeps_mixed_line_ends_and_its_lack_of_a_final_newline():
    assert rewritten(TextFile.decode(b"a\r\nb\nc\r\nd"), "a\nb\nC\nd\n") == b"a\r\nb\nC\r\nd"


def test_what_cannot_be_stored_is_refused():
    with pytest.raises(ToolError, match="cp1252, which cannot hold"):
        replaced(b"caf\xe9", "caf", "ж")
    with pytest.raises(ToolError, match="binary"):
        TextFile.decode(b"\x89PNG\0\0")
