"""Importing this loads the Anthropic SDK as a run does, with what its first error would load."""

import importlib

from scaffoldbench.model.anthropic_sdk import anthropic_client_module

importlib.import_module(f"{anthropic_client_module().__name__}._error_classes")
