"""Run one model through different coding-agent scaffolds, and compare them with error bars.

The names in `__all__` are the public API (docs/python-api.md). Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scaffoldbench.agent.protocol import Agent as Agent
    from scaffoldbench.context.compaction_context import CompactionContext as CompactionContext
    from scaffoldbench.context.compaction_context import Situation as Situation
    from scaffoldbench.context.protocol import Compactor as Compactor
    from scaffoldbench.errors import InfraError as InfraError
    from scaffoldbench.errors import InputError as InputError
    from scaffoldbench.errors import Interrupted as Interrupted
    from scaffoldbench.grading.choose import run_hidden_tests as run_hidden_tests
    from scaffoldbench.grading.protocol import Grader as Grader
    from scaffoldbench.grading.protocol import Submission as Submission
    from scaffoldbench.grading.protocol import Verdict as Verdict
    from scaffoldbench.grading.protocol import Verifier as Verifier
    from scaffoldbench.interop.dataframe import load_run as load_run
    from scaffoldbench.model.failure import CallFailed as CallFailed
    from scaffoldbench.model.protocol import Model as Model
    from scaffoldbench.model.protocol import ModelSession as ModelSession
    from scaffoldbench.record.messages import Message as Message
    from scaffoldbench.record.messages import Observation as Observation
    from scaffoldbench.record.messages import Reply as Reply
    from scaffoldbench.record.messages import Request as Request
    from scaffoldbench.record.messages import Text as Text
    from scaffoldbench.record.messages import ToolCall as ToolCall
    from scaffoldbench.record.messages import ToolResult as ToolResult
    from scaffoldbench.record.messages import ToolSpec as ToolSpec
    from scaffoldbench.record.usage import Bill as Bill
    from scaffoldbench.record.usage import Usage as Usage
    from scaffoldbench.run.api import run_experiment as run_experiment
    from scaffoldbench.sandbox.protocol import Completed as Completed
    from scaffoldbench.sandbox.protocol import Sandbox as Sandbox
    from scaffoldbench.task.environment import Environment as Environment
    from scaffoldbench.task.task import Task as Task
    from scaffoldbench.tools.protocol import Tool as Tool
    from scaffoldbench.tools.protocol import ToolError as ToolError
    from scaffoldbench.tools.protocol import Workspace as Workspace

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "agent.protocol": ["Agent"],
    "context.protocol": ["Compactor"],
    "context.compaction_context": ["CompactionContext", "Situation"],
    "errors": ["InfraError", "InputError", "Interrupted"],
    "grading.choose": ["run_hidden_tests"],
    "grading.protocol": ["Grader", "Submission", "Verdict", "Verifier"],
    "model.failure": ["CallFailed"],
    "model.protocol": ["Model", "ModelSession"],
    "record.messages": [
        "Message",
        "Observation",
        "Reply",
        "Request",
        "Text",
        "ToolCall",
        "ToolResult",
        "ToolSpec",
    ],
    "record.usage": ["Bill", "Usage"],
    "interop.dataframe": ["load_run"],
    "run.api": ["run_experiment"],
    "sandbox.protocol": ["Completed", "Sandbox"],
    "task.environment": ["Environment"],
    "task.task": ["Task"],
    "tools.protocol": ["Tool", "ToolError", "Workspace"],
}

__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
