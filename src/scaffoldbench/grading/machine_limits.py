"""Signs that a test run met a limit of its sandbox or machine, and the setting that lifts each."""

import re
from typing import NamedTuple

from scaffoldbench.grading.log_errors import Log
from scaffoldbench.sandbox.protocol import Sandbox

_SECONDS = 60
_NOTICE = re.compile(rb"\n\[The sandbox reached its limit on (memory|processes)\.\]\n")
# The kernel counts each time that it enforces a limit, under cgroups version 2 or 1.
_READ_COUNTERS = r"""
cd /sys/fs/cgroup || exit
say() { printf '\n[The sandbox reached its limit on %s.]\n' "$1"; }
grep -qs '^oom_kill [1-9]' memory.events memory/memory.oom_control && say memory
grep -qs '^max [1-9]' pids.events pids/pids.events && say processes
"""


class Limit(NamedTuple):
    """Something that a machine may lack."""

    name: str
    remedy: str
    is_resource: bool = True


TIME = Limit("time", "Free the machine's cores, lower `graders`, or raise the tests' `timeout`.", False)
_MEMORY = Limit("memory", "Raise `memory` under [sandbox] in the runner's file, or lower `graders`.")
_PROCESSES = Limit("processes", "Raise `pids` under [sandbox] in the runner's file.")
_DISK = Limit("disk space", "Raise `disk` under [sandbox] in the runner's file.")
_FILES = Limit("open files", "Raise the limit on open files (`ulimit -n`) of the engine or the shell.")
_PRIVILEGES = Limit(
    "privileges", 'Add `grading_capabilities = ["SYS_ADMIN"]` under [sandbox] in the runner\'s file.', False
)
_NETWORK = Limit(
    "the network", "Only SWE-bench rows, with `grading_network`, and Harbor tasks can have it.", False
)
_MESSAGES = {
    _MEMORY: r"MemoryError|allocate memory|out of memory|bad_alloc|memory allocation of|\bKilled\b"
    r"|SIGKILL|signal: killed|exited with status 137",
    _PROCESSES: r"start new thread|temporarily unavailable|create (new )?(native |OS )?thread|spawn thread",
    _DISK: r"File too large|File size limit|No space left|\(`disk`\)",
    _FILES: r"Too many open files",
    _PRIVILEGES: r"Operation not permitted|[Nn]o permissions? to creat|No usable sandbox",
    _NETWORK: r"resolve host|name resolution|Network is unreachable|Name or service not known|EAI_AGAIN",
    TIME: r"(?i:time(d |)out|deadline)",
}


def output_with_limits(output: bytes, sandbox: Sandbox) -> bytes:
    """The tests' output, and a line for each limit that the kernel enforced in their sandbox."""
    counted = sandbox.run(_READ_COUNTERS, timeout=_SECONDS).output
    return output + b"".join(found[0] for found in _NOTICE.finditer(counted))


def limit_met(output: bytes, *messages: str) -> Limit | None:
    """The limit that a failed run's output, or these messages, point to."""
    if enforced := _NOTICE.search(output[-200:]):
        return _MEMORY if enforced[1] == b"memory" else _PROCESSES
    messages = tuple(message.partition("did not pass:")[0] for message in messages)  # not the tests' names
    text = "\n".join([*messages, *(error.message for error in Log(output).errors)])
    return next((limit for limit, pattern in _MESSAGES.items() if re.search(pattern, text)), None)
