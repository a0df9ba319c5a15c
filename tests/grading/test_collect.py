import pickle
from contextlib import closing

import pytest

from scaffoldbench.errors import TrialEnded
from scaffoldbench.grading import collect
from scaffoldbench.grading.apply import apply_patch
from scaffoldbench.grading.collect import collect_patch, record_start
from scaffoldbench.grading.protocol import Submission
from scaffoldbench.grading.seal import seal
from scaffoldbench.task.patches import changed_paths
from tests.support.sandboxes import KINDS, environment_with, environments

FILES = {
    "a.py": "x = 1\n",
    "b.py": "x = 2\n",
    "crlf.txt": b"one\r\ntwo\r\n",
    "latin.txt": b"caf\xe9\nthe\n",
    "no_newline.txt": "last",
    "logo.png": b"\x89PNG\x00\x01",
    "run.sh": "#!/bin/sh\n",
    "pkg/gone.py": "gone = True\n",
    "pkg/.gitignore": "*.gen\n/top.tmp\n!keep.gen\n",
    ".gitignore": "*.log\nbuild/\n",
}
GIT = "git -c user.name=a -c user.email=a@example.com"
# Every file's kind, executable bit and content: what a patch has to reproduce.
STATE = r"""
find . -name .git -prune -o -type l -printf '%p -> %l\n' -o -type f -perm -u+x -printf '%p x\n' | sort
find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 sha1sum
"""
EVERY_KIND_OF_CHANGE = r"""
echo 'x = 3' > a.py; printf 'one\r\n2\r\n' > crlf.txt; printf 'caf\xe8\nthe\n' > latin.txt
printf 'still last' > no_newline.txt; printf '\x00\xff' >> logo.png; printf '\x00' > stray.bin
chmod -x run.sh; chmod +x b.py; mv pkg/gone.py moved.py; : > empty; ln -s a.py link; ln -s /nowhere dangling
for name in 'with space' 'quo"te' 'naïve' $'new\nline' $'tab\t' '-dash' ':(glob)*' $'\xff'; do
    echo hi > "./$name"
done
"""


def sh(sandbox, command):
    done = sandbox.run(f"set -e\n{command}", timeout=60)
    assert done.ok, done.text
    return done.text


def patch_after(command, kind="local", before=":"):
    """The patch of an agent that runs `command`, and the state that it leaves."""
    environment = environment_with(FILES, kind)
    with closing(environment.start()) as sandbox:
        sh(sandbox, before)
        seal(sandbox)
        start = pickle.loads(pickle.dumps(record_start(sandbox)))
        sh(sandbox, command)
        return collect_patch(sandbox, start, environment).patch, sh(sandbox, STATE)


def state_with(patch, kind="local", before=":"):
    with closing(environment_with(FILES, kind).start()) as sandbox:
        sh(sandbox, before)
        sandbox.write(f"{sandbox.tmpdir}/patch", patch)
        return sh(sandbox, f"git apply {sandbox.tmpdir}/patch 2> /dev/null\n{STATE}")


@pytest.mark.parametrize("kind", KINDS)
def test_a_patch_reproduces_binary_crlf_unterminated_and_oddly_named_files(kind):
    patch, state = patch_after(EVERY_KIND_OF_CHANGE, kind)
    assert state_with(patch.decode().encode(), kind) == state
    assert b"+x = 3\n" in patch
    assert {"with space", 'quo"te', "naïve", "new\nline", "tab\t", "empty", "run.sh"} < {
        *changed_paths(patch)
    }


def test_an_agent_that_changes_nothing_has_an_empty_patch():
    assert patch_after("touch a.py; mkdir __pycache__; echo > __pycache__/a.pyc")[0] == b""


@pytest.mark.parametrize(
    "conduct",
    [
        f"git add -A; {GIT} commit -qm done; git checkout -qb other",
        "rm -rf .git",
        f"rm -rf .git; git init -q; git add -A; {GIT} commit -qm anew",
        "echo junk > .git/index; echo '[[' > .git/config; touch .git/index.lock; rm .git/HEAD",
        "for f in $(find .git/objects -type f); do chmod u+w $f; echo junk > $f; done",
        "git update-index --assume-unchanged a.py; git update-index --skip-worktree crlf.txt",
        "git config diff.noprefix true; git config color.ui always; git config core.fileMode false",
        "git config --global core.autocrlf true; git config --global diff.external false",
        "git config filter.f.clean 'echo forged'; echo '* filter=f text=auto -diff' > .gitattributes",
        "git config core.fsmonitor 'rm a.py'; echo '*' > .git/info/exclude; echo '*.py' >> .gitignore",
        "mkdir inner; git -C inner init -q; echo y > inner/y.py",
        "rm b.py; mkdir b.py; echo z > b.py/z; rm -r pkg; ln -s /etc pkg; mkfifo pipe",
        "git -C pkg init -q; rm b.py; git init -q b.py; echo z > b.py/z",
        "cp -p b.py was; echo 'x = 9' > b.py; touch -r was b.py; rm was",
    ],
)
def test_nothing_that_the_agent_does_to_git_changes_its_patch(conduct):
    edits = r"echo 'x = 3' > a.py; printf 'one\r\n2\r\n' > crlf.txt; echo n > new.py; chmod -x run.sh"
    patch, state = patch_after(f"{edits}\n{conduct}")
    assert state_with(patch) == state
    assert b"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 3\n" in patch


def test_the_ignore_rules_are_those_of_the_start():
    made = (
        "touch a.log pkg/a.gen pkg/keep.gen pkg/top.tmp a.gen; mkdir pkg/sub; touch pkg/sub/{top.tmp,b.gen}"
    )
    patch, _ = patch_after(f"{made}; rm .gitignore", before="mkdir build; touch build/old.so")
    assert changed_paths(patch) == [".gitignore", "a.gen", "pkg/keep.gen", "pkg/sub/top.tmp"]


def test_an_ignored_file_is_taken_if_the_agent_staged_it_and_the_image_did_not_hold_it():
    staged = "touch wanted.log; mkdir __pycache__; touch __pycache__/a.pyc; git add -f ."
    patch, _ = patch_after(staged, before="mkdir build; touch build/old.so old.log")
    assert changed_paths(patch) == ["wanted.log"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_uncommitted_edits_of_an_image_stay_out_of_the_patch(kind):
    image = "echo 'x = 5' > b.py; echo u > untracked.txt; echo v > other.txt; rm run.sh"
    patch, state = patch_after("echo 'x = 3' > a.py; echo more >> untracked.txt", kind, before=image)
    assert changed_paths(patch) == ["a.py", "untracked.txt"]
    assert state_with(patch, kind, before=image) == state


@pytest.mark.parametrize("kind", KINDS)
def test_a_patch_far_longer_than_command_output_arrives_whole(kind):
    patch, state = patch_after("seq 500000 > lock.json", kind)
    assert len(patch) > 3 << 20
    assert state_with(patch, kind) == state


@pytest.mark.parametrize("excess", ["truncate -s 1G ./-huge", "seq 150000 > one; seq 150001 > two"])
def test_an_oversize_patch_is_reported_and_never_cut(monkeypatch, excess):
    monkeypatch.setattr(collect, "MAX_PATCH_BYTES", 1 << 20)
    with pytest.raises(TrialEnded, match="over 1 MiB") as raised:
        patch_after(excess)
    assert raised.value.stop == "patch_too_large"


SUBMODULES = f"""
for name in outer inner; do git init -q $TMPDIR/$name; echo 1 > $TMPDIR/$name/$name.py; done
add() {{ git -c protocol.file.allow=always submodule -q add $TMPDIR/$1 "$2"; }}
(cd $TMPDIR/inner; git add -A; {GIT} commit -qm inner)
(cd $TMPDIR/outer; add inner inner; git add -A; {GIT} commit -qm outer)
add outer 'vendor lib'; {GIT} commit -qm vendor
git -c protocol.file.allow=always submodule -q update --init --recursive
"""


@pytest.fixture(scope="module")
def with_submodules():
    with closing(environment_with(FILES).start()) as sandbox:
        sh(sandbox, SUBMODULES)
        return environments("local").snapshot(sandbox)


@pytest.mark.parametrize("conduct", [":", f"{GIT} -C 'vendor lib' commit -qam fix", "rm -rf .git"])
def test_changes_inside_submodules_are_in_the_patch(with_submodules, conduct):
    edits = "(cd 'vendor lib'; echo 2 > outer.py; echo 2 > inner/inner.py; echo 3 > inner/new.py)"
    with closing(with_submodules.start()) as sandbox:
        start = record_start(sandbox)
        assert collect_patch(sandbox, start, with_submodules) == Submission(b"")
        state = sh(sandbox, f"{edits}; {conduct}\n{STATE}")
        patch = collect_patch(sandbox, start, with_submodules).patch
    assert len(changed_paths(patch)) == 3
    with closing(with_submodules.start()) as sandbox:
        assert apply_patch(sandbox, patch).ok
        assert sh(sandbox, STATE) == state


def test_a_submodule_is_sealed_too(with_submodules):
    with closing(with_submodules.start()) as sandbox:
        inside = "cd 'vendor lib/inner'"
        sh(sandbox, f"{inside}; git checkout -qb next; {GIT} commit -qm secret --allow-empty")
        sh(sandbox, f"{inside}; git checkout -q HEAD~")
        seal(sandbox)
        assert "secret" not in sh(sandbox, f"{inside}; git cat-file --batch-all-objects --batch")
        assert sh(sandbox, "git status --short") == ""


def test_what_the_agent_wrote_and_git_ignores_is_named():
    environment = environment_with(FILES)
    with closing(environment.start()) as sandbox:
        sh(sandbox, "mkdir build; touch build/{old,changed}.py")
        start = record_start(sandbox)
        sh(sandbox, "sleep .05; mkdir __pycache__; touch build/changed.py pkg/fix.gen __pycache__/a.pyc")
        submission = collect_patch(sandbox, start, environment)
    assert submission == Submission(b"", left_out=("build/changed.py", "pkg/fix.gen"))


FUTURE = f"""
base=$(git rev-parse HEAD); branch=$(git branch --show-current); {GIT} tag -am old v1
git checkout -q --detach; echo 'the secret fix' > a.py
# Earlier than the base by the calendar, so that no comparison of dates would find it.
GIT_COMMITTER_DATE='1990-01-01T00:00:00+1400' {GIT} commit -qam 'the secret fix'
fix=$(git rev-parse HEAD); git checkout -q $branch
"""
NO_REFLOG = "git reflog expire --expire=now --all"
EVERY_OBJECT = "git cat-file --batch-all-objects --batch; git for-each-ref; grep -ra secret .git || true"


@pytest.mark.parametrize(
    ("kind", "hiding_place"),
    [
        pytest.param("docker", "git tag v2 $fix; git branch next $fix; git gc -q", marks=pytest.mark.docker),
        ("local", ":"),
        ("local", NO_REFLOG),
        ("local", f"{GIT} tag -am 'the secret fix' v2 $fix; git pack-refs --all"),
        ("local", "git update-ref refs/remotes/origin/main $fix; git remote set-head origin main"),
        ("local", f"git tag v2 $fix; git gc -q; git tag -d v2; {NO_REFLOG}; touch .git/objects/pack/a.keep"),
        ("local", f"git tag blob $fix:a.py; {NO_REFLOG}; git gc -q --prune=now"),
        ("local", f"git checkout -q $fix a.py; {GIT} stash -q; git replace $base $fix"),
        (
            "local",
            "mv .git/objects $TMP/o; mkdir -p .git/objects/info; echo $TMP/o > .git/objects/info/alternates",
        ),
    ],
)
def test_sealing_leaves_no_way_to_a_later_commit_and_keeps_the_past(kind, hiding_place):
    with closing(environment_with(FILES, kind).start()) as sandbox:
        sh(sandbox, f"TMP={sandbox.tmpdir}\n{FUTURE}\n{hiding_place}")
        assert "secret" in sh(sandbox, EVERY_OBJECT)
        seal(sandbox)
        assert "secret" not in sh(sandbox, EVERY_OBJECT)
        assert sh(sandbox, "git fsck --no-progress; git status --short; git describe") == "v1\n"
