"""Maps the viewer's URLs to pages."""

import secrets
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from urllib.parse import quote

from scaffoldbench.analysis.stored_diagnosis import with_diagnoses
from scaffoldbench.config import validate
from scaffoldbench.errors import InputError
from scaffoldbench.record.annotations import (
    ANNOTATIONS,
    MAX_LABEL_CHARS,
    MAX_NOTE_CHARS,
    Annotation,
    annotate,
    annotations_of,
)
from scaffoldbench.record.folder import MANIFEST, TRIALS, Run
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.pages.overview import overview
from scaffoldbench.report.pages.render import link_id, render_template
from scaffoldbench.report.pages.trajectory import TrajectoryView
from scaffoldbench.report.run_report import RunReport

Query = Mapping[str, str]


class NotFound(Exception):
    """The URL names no existing run, trial or page."""


class _LoadedRun:
    def __init__(self, path: Path) -> None:
        self.run = with_diagnoses(Run.load(path))
        self._trials = {link_id(trial): trial for trial in self.run.trials}

    def trial(self, name: str | None) -> Trial:
        if name not in self._trials:
            raise NotFound("This run has no such trial.")
        return self._trials[name]


class Site:
    """The pages of one run, or of every run in a folder.

    A run's name in a URL is looked up in the list of runs, and is never used as a file path.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.token = secrets.token_urlsafe()
        """The CSRF token that every form must include."""
        if not self._runs():
            raise InputError(f"There is no run in {root}. Name a run's folder, or make one with `run`.")

    def get(self, path: str, query: Query) -> bytes:
        if path == "/":
            return render_template("runs.html", root=self.root, runs=self._runs())
        loaded, page = self._resolve(path)
        pages: dict[str, Callable[[_LoadedRun, Query], bytes]] = {
            "": lambda loaded, _: _overview(loaded),
            "trial": self._trial,
            "request": _request,
            "compare": _side_by_side,
        }
        if page not in pages:
            raise NotFound("There is no such page.")
        return pages[page](loaded, query)

    def post(self, path: str, form: Query) -> str:
        """Save an annotation, and return the URL to redirect to."""
        loaded, page = self._resolve(path)
        if page != "annotate":
            raise NotFound("There is no such page.")
        trial = loaded.trial(form.get("id"))
        texts = {name: form.get(name, "").replace("\r\n", "\n").strip() for name in ("label", "note")}
        annotate(loaded.run, validate(Annotation, trial.key._asdict() | texts, "The form"))
        return f"trial?id={link_id(trial)}"

    @property
    def home(self) -> str:
        return f"/{quote(self.root.resolve().name)}/" if (self.root / MANIFEST).exists() else "/"

    def _runs(self) -> dict[str, Path]:
        """The run folders by name, newest first."""
        manifests = (
            [self.root / MANIFEST] if (self.root / MANIFEST).exists() else self.root.glob(f"*/{MANIFEST}")
        )
        newest_first = sorted(manifests, key=lambda manifest: -manifest.stat().st_mtime)
        return {manifest.parent.resolve().name: manifest.parent for manifest in newest_first}

    def _resolve(self, path: str) -> tuple[_LoadedRun, str]:
        name, slash, page = path.removeprefix("/").partition("/")
        if not slash or (folder := self._runs().get(name)) is None:
            raise NotFound("There is no such run.")
        files = (folder / name for name in (MANIFEST, TRIALS, ANNOTATIONS))
        return _load(folder, tuple(file.stat().st_mtime_ns for file in files if file.exists())), page

    def _trial(self, loaded: _LoadedRun, query: Query) -> bytes:
        run, trial = loaded.run, loaded.trial(query.get("id"))
        trajectory, annotations = TrajectoryView(run, trial), annotations_of(run)
        return render_template(
            "trial.html",
            run=run,
            trajectory=trajectory,
            page=_number(query, "page", trajectory.pages),
            others=[other for other in run.trials if other.task_id == trial.task_id and other is not trial],
            annotation=annotations.get(trial.key),
            labels=sorted({annotation.label for annotation in annotations.values()} - {""}),
            token=self.token,
            max_label=MAX_LABEL_CHARS,
            max_note=MAX_NOTE_CHARS,
        )


@lru_cache(maxsize=4)
def _load(folder: Path, changed_at: tuple[int, ...]) -> _LoadedRun:
    return _LoadedRun(folder)


@lru_cache(maxsize=4)
def _overview(loaded: _LoadedRun) -> bytes:
    return overview(RunReport.of(loaded.run), linked=True)


def _request(loaded: _LoadedRun, query: Query) -> bytes:
    trajectory = TrajectoryView(loaded.run, loaded.trial(query.get("id")))
    number = _number(query, "call", len(trajectory.calls))
    return render_template(
        "request.html",
        run=loaded.run,
        trajectory=trajectory,
        number=number,
        request_view=trajectory.request_view(number),
    )


def _side_by_side(loaded: _LoadedRun, query: Query) -> bytes:
    trajectories = [TrajectoryView(loaded.run, loaded.trial(query.get(side))) for side in ("id", "with")]
    pages = max(trajectory.pages for trajectory in trajectories)
    page = _number(query, "page", pages)
    pairs = list(zip_longest(*(trajectory.page(page) for trajectory in trajectories)))
    return render_template(
        "compare.html", run=loaded.run, trajectories=trajectories, pairs=pairs, page=page, pages=pages
    )


def _number(query: Query, name: str, last: int) -> int:
    text = query.get(name, "1")
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= last):
        raise NotFound(f"There is no such {name}.")
    return int(text)
