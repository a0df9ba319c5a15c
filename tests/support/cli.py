"""Running the real command in a process of its own.

A new interpreter takes seconds to import the SDKs, so most commands are forked from a server that has
imported them. They still have their own environment, working directory, output, signals and exit status.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "docker",
        "genai_prices.data",
        "openai.resources.chat",
        "pandas",
        "pytest",
        "scipy.stats",
        "scaffoldbench.cli",
        "scaffoldbench.report.table",
        "scaffoldbench.run.execute",
        "tests.support.preloaded_sdk",
    ]
)


def scaffoldbench(*arguments, cwd=None, env=None, expect=0, fresh=False):
    """Run a command to its end, and insist on its exit status and on no traceback.

    `fresh` starts a new interpreter, as a user does. So does a variable that Python reads at its start.
    """
    env = {"COLUMNS": "200", **(env or {})}
    if fresh or any(name.startswith("PYTHON") for name in env):
        done = subprocess.run(
            [sys.executable, "-m", "scaffoldbench", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    else:
        with tempfile.TemporaryDirectory() as folder:
            out, err = Path(folder, "out"), Path(folder, "err")
            command = Command(arguments, cwd=cwd, env=env, stdout=out, stderr=err)
            try:
                done = subprocess.CompletedProcess(
                    arguments, command.wait(), out.read_text(), err.read_text()
                )
            finally:
                command.kill()
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Command:
    """A command that is under way, with the methods of `subprocess.Popen`. Its output goes to two files."""

    def __init__(self, arguments, *, cwd, env, stdout, stderr):
        for path in (stdout, stderr):
            path.write_text("")
        arguments, env = list(map(str, arguments)), {**os.environ, **(env or {})}
        self._process = _FORKS.Process(target=_main, args=(arguments, cwd or Path.cwd(), env, stdout, stderr))
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()


def _main(arguments, cwd, env, stdout, stderr):
    gc.freeze()  # or a collection would copy every page of the server's memory
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["scaffoldbench", *arguments]
    try:
        runpy.run_module("scaffoldbench", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them
