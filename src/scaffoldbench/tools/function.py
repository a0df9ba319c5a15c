"""Making a `Tool` of a plain function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from pydantic import BaseModel, ValidationError

from scaffoldbench.config import problems, validate
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.user_code import parameters_model


class FunctionTool:
    """Wraps `function(workspace, argument, ..., *, setting, ...)`.

    The model supplies the arguments, and the scaffold's file supplies the keyword-only settings.
    """

    def __init__(
        self,
        function: Callable[..., Observation | str],
        settings: Mapping[str, Any] | None = None,
        source: object = "settings",
    ) -> None:
        if inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise TypeError("it must be a plain `def` whose first argument is the workspace.")
        self.function = function
        self.settings = dict(validate(_model_of(function, keyword_only=True), settings or {}, source))
        self._arguments = _model_of(function, keyword_only=False)
        self.parameters: dict[str, Any] = self._arguments.model_json_schema()
        # Titles repeat the names, and would be paid for on every call.
        for schema in (self.parameters, *self.parameters["properties"].values()):
            schema.pop("title", None)

    def run(self, arguments: Mapping[str, Any], workspace: Workspace) -> Observation:
        try:
            valid = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(
                "Invalid arguments: " + " ".join(problems(self._arguments, error)), outcome="malformed"
            ) from error
        result = self.function(workspace, **dict(valid), **self.settings)
        return result if isinstance(result, Observation) else Observation(text=str(result))


def _model_of(function: Callable[..., object], *, keyword_only: bool) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    _workspace, *parameters = inspect.signature(function).parameters.values()
    chosen = (p for p in parameters if (p.kind is p.KEYWORD_ONLY) == keyword_only)
    return parameters_model(function.__name__, chosen, lambda p: hints.get(p.name, str))
