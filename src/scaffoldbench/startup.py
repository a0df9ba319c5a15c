"""Starting faster, by importing in the background and keeping the garbage collector away from imports."""

import atexit
import gc
import importlib
import threading
from contextlib import suppress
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


@cache
def preload(name: str) -> None:
    """Import a module in the background, once, for the command line only. An error shows at its use."""

    def load() -> None:
        with suppress(Exception):
            importlib.import_module(name)

    if _is_our_process:
        threading.Thread(target=load, name="preload").start()
