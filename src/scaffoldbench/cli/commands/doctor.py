"""The `doctor` command: checks that this machine can run experiments."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from scaffoldbench.cli.exit_codes import CHECK_FAILED

if TYPE_CHECKING:
    from scaffoldbench.sandbox.doctor import Finding

_EXTRAS = {
    "dask": "distributed",
    "embeddings": "onnxruntime",
    "lsp": "ty",
    "mcp": "mcp",
    "otel": "opentelemetry",
}


def command(
    runner: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="Check for this runner.")] = None,
) -> None:
    """Check this machine's sandbox, API key and optional packages, and say how to get what is missing."""
    from scaffoldbench.experiment.runner import load_runner
    from scaffoldbench.report.table import Table, print_tables
    from scaffoldbench.sandbox.doctor import examine

    findings = [*examine(load_runner(runner).sandbox), *_models_and_extras()]
    missing = [finding.subject for finding in findings if finding.state == "missing"]
    verdict = f"Nothing can run without: {', '.join(missing)}." if missing else "Ready to run."
    print_tables([Table("", ("check", "state", "detail"), findings, [verdict])])
    if missing:
        raise typer.Exit(CHECK_FAILED)


def _models_and_extras() -> Iterator["Finding"]:
    from importlib.util import find_spec

    from scaffoldbench.model.load import has_credentials
    from scaffoldbench.sandbox.doctor import Finding

    if has_credentials():
        yield Finding("Anthropic key", "ok", "found, but not tried")
    else:
        advice = "Set ANTHROPIC_API_KEY. Until then a run that names no model uses `reference`."
        yield Finding("Anthropic key", "note", advice)
    if absent := [extra for extra, module in _EXTRAS.items() if not find_spec(module)]:
        yield Finding("extras", "note", f"Optional: pip install 'scaffoldbench[{','.join(absent)}]'")
    else:
        yield Finding("extras", "ok", ", ".join(_EXTRAS))
