from scaffoldbench import Observation, ToolCall, ToolError, Workspace


def peek(workspace: Workspace, path: str, *, limit: int = 100) -> Observation:
    """Show the start of a file."""
    if not path:
        raise ToolError("Name a file.")
    return Observation(text=workspace.sandbox.read(path)[:limit].decode(), kind="file", path=path)


def no_removals(workspace: Workspace, call: ToolCall) -> str | None:
    return "remove nothing." if "rm " in str(call.arguments) else None
