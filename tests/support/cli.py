import os
import subprocess
import sys


def scaffoldbench(*arguments, cwd=None, env=None, expect=0):
    """Run the real command in a process of its own, and insist on its exit status and on no traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "scaffoldbench", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "200", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
