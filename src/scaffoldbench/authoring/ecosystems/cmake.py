"""C and C++ projects that CMake builds, tested with CTest."""

import posixpath
import re
from itertools import chain, pairwise
from shlex import join

from scaffoldbench.authoring.ecosystems.base import (
    C_COMPILER,
    AllTests,
    Change,
    Ecosystem,
    at_least,
    ignoring,
)
from scaffoldbench.authoring.ecosystems.coverage import Gcov
from scaffoldbench.authoring.git_history import Tree
from scaffoldbench.task.dependencies import Dependencies
from scaffoldbench.task.recipe import Recipe

VERSION = "3.31"  # the last that accepts projects written for a CMake before 3.5
_DEBIAN_PACKAGES = {
    "GTest": "libgmock-dev",
    "Catch2": "catch2",
    "doctest": "doctest-dev",
    "cmocka": "libcmocka-dev",
    "OpenSSL": "libssl-dev",
    "ZLIB": "zlib1g-dev",
    "PkgConfig": "pkg-config",
}
_CALL = re.compile(r"^[ \t]*(\w+)\s*\(([^()]*)", re.MULTILINE)
_FETCH = """\
cd "$(mktemp -d)"
cat >fetch.cmake <<'END'
include(FetchContent)
{}
END
cmake -P fetch.cmake
rm -r "$PWD"
"""
_MAKE = "cmake --build {} -- --keep-going --silent"
_ENV = {
    **dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-w"),  # a newer compiler's warnings would fail `-Werror`
    "CMAKE_BUILD_PARALLEL_LEVEL": "2",  # `nproc` counts the machine's cores, and not the sandbox's share
}
_TEST = """\
{configure} || exit
# A program that no longer builds must not be left over from the image.
{make} || {{
    git ls-files -z --others -- ':!*/CMakeFiles/*' | xargs -0r grep -lsaZ $'^\\x7fELF' | xargs -0r rm
    {make} >/dev/null 2>&1
}}
ctest --test-dir {build} --output-on-failure --output-junit {{report}} \\
    --test-output-size-passed 10000000 --test-output-size-failed 10000000
"""

_Calls = list[tuple[str, list[str]]]
"""The commands of one file, each with its arguments."""


class CMake(Ecosystem):
    """Runs every test, since only the build knows which program a file belongs to."""

    name = "CMake"
    markers = ("CMakeLists.txt",)
    manifests = ("CMakeLists.txt", "*/CMakeLists.txt", "*.cmake")
    suffixes = (".c", ".h", ".cc", ".hh", ".cpp", ".hpp", ".cxx")
    test_pattern = r"(^|/)unit_?tests?/|(^|[/_-])(unit)?tests?\.(c|cc|cpp|cxx)$"
    coverage = Gcov()

    def environment(self, change: Change) -> Recipe:
        files, build = self._files(change.after), _folder(change.after)
        versions = _first_arguments(files, "cmake_minimum_required", skip=1)
        libraries = {_DEBIAN_PACKAGES.get(name, "") for name in _first_arguments(files, "find_package")}
        fetches = "\n".join(
            f"FetchContent_Populate({name} QUIET {source} SOURCE_DIR $ENV{{HOME}}/.fetched/{name})"
            for name, source in _downloads(files).items()
        )
        fetch = Dependencies(manifests=self.manifests, command=_FETCH.format(fetches))
        return Recipe(
            apt=(*C_COMPILER, "g++", "make", *sorted(libraries - {""})),
            conda=(f"cmake={at_least(VERSION, *versions)}",),
            dependencies=fetch if fetches else None,
            setup=(ignoring(f"/{build}/"), f"{_configure(change, files)} && {_MAKE.format(build)} || true"),
            env=_ENV,
        )

    def test_command(self, change: Change) -> str:
        build, configure = _folder(change.after), _configure(change, self._files(change.after))
        return _TEST.format(configure=configure, make=_MAKE.format(build), build=build)

    def all_tests(self, change: Change) -> AllTests:
        build = _folder(change.after)
        return AllTests(
            self.test_command(change),
            f"cmake --build {build} && ctest --test-dir {build} --output-on-failure",
        )

    def _files(self, tree: Tree) -> list[_Calls]:
        texts = (re.sub(r"(^|\s)#.*", "", tree.text(p)) for p in sorted(filter(self.is_manifest, tree.paths)))
        return [
            [(name.lower(), words.replace('"', " ").split()) for name, words in _CALL.findall(text)]
            for text in texts
        ]


def _folder(tree: Tree) -> str:
    is_taken = any(path == "build" or path.startswith("build/") for path in tree.paths)
    return "cmake-build" if is_taken else "build"


def _configure(change: Change, files: list[_Calls]) -> str:
    build, options = _folder(change.after), (f"-D{name}=ON" for name in _options(change, files))
    fetched = (
        f' -DFETCHCONTENT_SOURCE_DIR_{name.upper()}="$HOME/.fetched/{name}"' for name in _downloads(files)
    )
    # A build folder cannot move, and a sandbox without isolation has a path of its own.
    moved = f'grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$PWD" {build}/CMakeCache.txt || rm -rf {build}'
    return f"{moved}\n{join(['cmake', '-B', build, '--log-level=ERROR', *options])}{''.join(fetched)}"


def _options(change: Change, files: list[_Calls]) -> list[str]:
    """The project's options on which its tests depend, or the changed ones among them."""
    stems = {_stem(path) for path in change.test_files}
    folders = {folder for path in change.test_files for folder in path.split("/")[:-1]}
    needed: set[str] = set()
    for calls in files:
        conditions: list[list[str]] = []
        for name, words in calls:
            tested = folders if name == "add_subdirectory" else stems
            if name in ("else", "elseif", "endif"):
                conditions[-1:] = [] if name == "endif" else [[]]
            elif name == "if":
                conditions.append([] if "NOT" in words else words[:1] if "OR" in words else words)
            elif name == "enable_testing" or not tested.isdisjoint(map(_stem, words)):
                needed.update(word.strip("${}") for word in chain(*conditions))
    return sorted(needed & _first_arguments(files, "option"))


def _downloads(files: list[_Calls]) -> dict[str, str]:
    """What `FetchContent` would download, where the address and version are written out."""
    downloads = {}
    for name, words in chain(*files):
        keys = ("URL", "URL_HASH", "GIT_REPOSITORY", "GIT_TAG")
        source = " ".join(f"{key} {value}" for key, value in pairwise(words) if key in keys)
        if name == "fetchcontent_declare" and source and "$" not in source:
            downloads[re.sub(r"[^\w-]", "", words[0])] = source
    return downloads


def _first_arguments(files: list[_Calls], command: str, skip: int = 0) -> set[str]:
    return {word for name, words in chain(*files) if name == command for word in words[skip : skip + 1]}


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0] or path
