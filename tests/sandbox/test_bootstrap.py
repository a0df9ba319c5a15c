import os

import pytest

from scaffoldbench.sandbox import base_image


@pytest.mark.parametrize(
    ("memory", "needed", "chosen", "expected"),
    [
        ("shm", 1, None, "shm"),
        ("shm", 1, "mine", "mine"),
        ("shm", 1 << 70, None, None),
        ("absent", 1, None, None),
    ],
)
def test_debian_is_unpacked_in_memory_if_there_is_room_and_the_user_chose_no_folder(
    tmp_path, monkeypatch, memory, needed, chosen, expected
):
    for name in ("shm", "mine"):
        (tmp_path / name).mkdir()
    program = tmp_path / "mmdebstrap"
    program.write_text('#!/bin/sh\nfor archive; do :; done\nprintf %s "$TMPDIR" > "$archive"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("TMPDIR", raising=False)
    if chosen:
        monkeypatch.setenv("TMPDIR", str(tmp_path / chosen))
    monkeypatch.setattr(base_image, "bootstrap_problem", lambda: None)
    monkeypatch.setattr(base_image, "_MEMORY_FOLDER", str(tmp_path / memory))
    monkeypatch.setattr(base_image, "_ROOM_TO_SPARE", needed)
    base_image.bootstrap(tmp_path / "base.tar", mirror=None, timeout=60)
    assert (tmp_path / "base.tar").read_text() == (str(tmp_path / expected) if expected else "")
