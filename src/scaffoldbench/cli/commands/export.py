"""The `export` command: writes a run in another tool's format, or sends it over OTLP."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from scaffoldbench.cli.options import RunFolder
from scaffoldbench.errors import InputError

Format = Literal["predictions", "csv", "parquet", "atif", "otlp"]


def command(
    run: RunFolder,
    format_name: Annotated[Format, typer.Option("--format", case_sensitive=False, help="The output format.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A file for csv or parquet, else a folder. Default: under RUN/export."
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="For otlp: where to send the spans. Default: OTEL_EXPORTER_OTLP_ENDPOINT."
        ),
    ] = None,
    no_content: Annotated[
        bool, typer.Option("--no-content", help="For otlp: send no prompt, reply or tool output.")
    ] = False,
) -> None:
    """Write a run in a format that other tools read, or send it to a tracing service."""
    from scaffoldbench.formatting import plural, printable
    from scaffoldbench.lookup import require_extra
    from scaffoldbench.record.folder import Run

    if format_name == "otlp":
        if out:
            raise InputError("Spans are sent, not written. Replace --out with --endpoint URL.")
        require_extra("otel", "opentelemetry", "opentelemetry.proto")
        from scaffoldbench.interop.exports.otlp import send

        print(f"Sent {plural(send(Run.load(run), endpoint, content=not no_content), 'span')}.")
        return
    if endpoint or no_content:
        raise InputError("--endpoint and --no-content are only for --format otlp. Remove them.")
    from scaffoldbench.interop.exports.export_run import export_files

    for path in export_files(Run.load(run), format_name, out):
        print(printable(str(path)))
