"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from scaffoldbench.errors import InputError

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.", show_default=False)]
RunOrRuns = Annotated[Path, typer.Argument(metavar="[RUN]", help="A run's folder, or a folder of runs.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
Tasks = Annotated[
    str | None,
    typer.Option(
        "--tasks", metavar="SPEC", help="A suite, a folder, a git address, a file of rows or a data set."
    ),
]
Ids = Annotated[str | None, typer.Option("--ids", metavar="A,B", help="Only the tasks with these ids.")]
Repos = Annotated[str | None, typer.Option("--repo", metavar="A,B", help="Only these repositories' tasks.")]
Difficulties = Annotated[
    str | None, typer.Option("--difficulty", metavar="A,B", help="Only tasks of these difficulties.")
]
Slice = Annotated[
    str | None, typer.Option("--slice", metavar="FROM:TO", help="Only this range of the task list.")
]
Sample = Annotated[int | None, typer.Option("--sample", metavar="N", help="Only a random sample of N tasks.")]
Seed = Annotated[int | None, typer.Option("--seed", metavar="N", help="The random seed for --sample.")]
ExcludeFrom = Annotated[
    Path | None, typer.Option("--exclude-from", metavar="FILE", help="Skip the task ids listed in this file.")
]
RunnerName = Annotated[
    str | None, typer.Option("--runner", metavar="NAME|FILE", help="Where to run: a file in runners/.")
]
Workers = Annotated[
    int | None, typer.Option("--workers", metavar="N", min=1, help="How many sandboxes work in parallel.")
]
BaselineArm = Annotated[
    str | None,
    typer.Option(
        "--baseline-arm", metavar="NAME", help="Compare every arm with this one. By default, the first."
    ),
]
Margin = Annotated[
    float | None,
    typer.Option(
        "--margin", metavar="POINTS", help="The non-inferiority margin: the acceptable loss of pass@1."
    ),
]


def check_margin(margin: Margin) -> None:
    if margin is not None and not 0 <= margin < 100:
        raise InputError(f"--margin is {margin:g}. Give points from 0 to under 100, such as 5.")


def comma_separated(text: str | None) -> list[str]:
    """The items of a comma-separated option. Lines separate them too, as in `--ids "$(cat FILE)"`."""
    return [item.strip() for item in (text or "").replace("\n", ",").split(",") if item.strip()]


def given(**values: Any) -> dict[str, Any]:
    """Keep only the options that the user set."""
    return {key: value for key, value in values.items() if value not in (None, [], {})}


def selection(
    ids: Ids,
    repo: Repos,
    difficulty: Difficulties,
    slice_: Slice,
    sample: Sample,
    seed: Seed,
    exclude_from: ExcludeFrom,
) -> dict[str, Any]:
    """Convert the task selection options to the fields of a `Selection`."""
    lists = given(
        ids=comma_separated(ids), repos=comma_separated(repo), difficulties=comma_separated(difficulty)
    )
    return lists | given(slice=slice_, sample=sample, seed=seed, exclude_from=exclude_from)
