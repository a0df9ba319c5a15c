import pytest

from scaffoldbench.user_code import UserCode

SOURCE = """import functools, string

@functools.cache
def decorated():
    return {0}

instance = string.Template("{0}")
bound = functools.partial(print, {0})
"""


@pytest.mark.parametrize("name", ["decorated", "instance", "bound"])
def test_an_edit_to_the_named_file_changes_the_hash_wherever_the_object_is_defined(tmp_path, name):
    def hash_with(number):
        (tmp_path / "mine.py").write_text(SOURCE.format(number))
        return UserCode.load(f"{tmp_path}/mine.py:{name}").hash(for_id=True)

    assert hash_with(1) == hash_with(1) != hash_with(9)
