"""Starting faster, by keeping the garbage collector away from the objects that imports create."""

import atexit
import gc
import importlib
from functools import cache
from types import ModuleType

_is_our_process = False


def tune_garbage_collector() -> None:
    """For the command line only. A program that uses the Python API keeps its own settings."""
    global _is_our_process
    _is_our_process = True
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@cache
def import_quickly(name: str) -> ModuleType:
    """Import with the collector off, which is a third faster for an SDK's thousands of classes."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if _is_our_process:
            gc.freeze()
        if collecting:
            gc.enable()
