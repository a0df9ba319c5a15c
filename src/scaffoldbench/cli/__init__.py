"""The command line. Commands import the engine inside their function, so that `--help` starts quickly."""

import importlib
import io
import pkgutil
import sys
from types import ModuleType
from typing import Annotated

import typer

from scaffoldbench.cli import commands
from scaffoldbench.cli.exit_codes import BAD_INPUT, INCOMPLETE
from scaffoldbench.errors import InfraError, InputError, Interrupted
from scaffoldbench.startup import tune_garbage_collector


def main() -> None:
    """Run a command, and turn expected errors into a message and an exit code."""
    tune_garbage_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the locale cannot encode must not crash a report.
        sys.stdout.reconfigure(errors="backslashreplace")
    app = _group(commands)
    app.callback()(_scaffoldbench)
    try:
        app(prog_name="scaffoldbench")
    except InputError as error:
        _fail(error, BAD_INPUT)
    except (InfraError, Interrupted, OSError) as error:
        _fail(error, INCOMPLETE)


def _group(package: ModuleType) -> typer.Typer:
    """Make a command of each module in a package, and a command group of each subpackage."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        name = found.name.removesuffix("_")
        if found.ispkg:
            app.add_typer(_group(module), name=name, help=module.__doc__)
        else:
            app.command(name)(module.command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("scaffoldbench"))
        raise typer.Exit


def _scaffoldbench(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run one model through different coding-agent scaffolds, and compare them with error bars."""


def _fail(error: Exception, status: int) -> None:
    from scaffoldbench.formatting import printable

    print(f"error: {printable(str(error))}", file=sys.stderr)
    sys.exit(status)
