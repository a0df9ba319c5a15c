"""The `search_code` tool: semantic code search with embeddings."""

import platform
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt

from scaffoldbench.errors import InputError
from scaffoldbench.lookup import require_extra
from scaffoldbench.navigation.sources import SandboxSources
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.limits import MAX_LINE
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.read import excerpt
from scaffoldbench.tools.textfile import load, relative_path, split_lines

if TYPE_CHECKING:
    from scaffoldbench.navigation.embedding_index import SemanticIndex

MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model.onnx"


def search_code(
    workspace: Workspace,
    query: Annotated[str, Field(min_length=1, max_length=100_000)],
    path: str = ".",
    *,
    model: str = MODEL,
    weights: str = WEIGHTS,
    tests: bool = False,
    max_results: PositiveInt = 8,
    max_lines: PositiveInt = 15,
) -> Observation:
    """Find code by describing what it does."""
    under = relative_path(workspace, path or ".")
    under = "" if under == workspace.sandbox.workdir else under
    hits = _index(model, weights, tests).search(SandboxSources(workspace.sandbox), query, max_results, under)
    if not hits:
        raise ToolError(f"{path} holds no indexed source file{'' if tests else ' (tests are left out)'}.")
    excerpts = []
    for file, (first, last, symbol), _ in hits:
        lines = split_lines(load(workspace, file).text)[first - 1 : last]
        shown = excerpt(lines, first, max_lines, MAX_LINE)
        excerpts.append(f"{file}:{first}-{last} {symbol}".rstrip() + f"\n{shown}")
    found = [{"path": hit.path, "similarity": round(hit.similarity, 3)} for hit in hits]
    return Observation(text="\n\n".join(excerpts), kind="search", details={"hits": found})


def _index(model: str = MODEL, weights: str = WEIGHTS, tests: bool = False, **_: Any) -> "SemanticIndex":
    if (platform.system(), platform.machine()) == ("Darwin", "x86_64") and not find_spec("onnxruntime"):
        raise InputError("Embeddings need ONNX Runtime, which has no build for an Intel Mac. Leave them out.")
    require_extra("embeddings", "onnxruntime", "tokenizers", "huggingface_hub")
    from scaffoldbench.navigation.embedder import load_embedder
    from scaffoldbench.navigation.embedding_index import SemanticIndex

    return SemanticIndex(load_embedder(model, weights), tests)


def _prepare(workspace: Workspace, **settings: Any) -> None:
    _index(**settings).update(SandboxSources(workspace.sandbox))


vars(search_code).update(check=_index, prepare=_prepare)
