"""Maps the viewer's URLs to pages."""

import secrets
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from scaffoldbench.analysis.reruns import rerun_folder
from scaffoldbench.config import validate
from scaffoldbench.record.activity import describe_call
from scaffoldbench.record.annotations import (
    MAX_LABEL_CHARS,
    MAX_NOTE_CHARS,
    Annotation,
    annotate,
    annotations_of,
)
from scaffoldbench.report import run_table
from scaffoldbench.report.live import LiveRun
from scaffoldbench.report.pages.alignment import Alignment
from scaffoldbench.report.pages.catalogue import Catalogue, LoadedRun, NotFound, Query, number_in, reruns_of
from scaffoldbench.report.pages.overview import overview
from scaffoldbench.report.pages.passes import pass_for
from scaffoldbench.report.pages.render import link_id, outcome, render_template
from scaffoldbench.report.pages.trajectory import TrajectoryView
from scaffoldbench.report.pages.trial_list import trials_page
from scaffoldbench.report.pages.two_runs import two_runs_page
from scaffoldbench.report.run_list import no_runs
from scaffoldbench.report.run_report import RunReport

_REFRESH_SECONDS = 3
_LATEST_SHOWN = 10


class Site:
    """The pages of every run in a folder. Given one run, it opens there and serves those beside it too."""

    def __init__(self, root: Path) -> None:
        self._catalogue = Catalogue(root)
        self.token = secrets.token_urlsafe()
        """The CSRF token that every form must include."""
        if not self._catalogue.folders():
            raise no_runs(root)

    def get(self, path: str, query: Query) -> bytes:
        if path == "/":
            return self._index()
        if path == "/compare":
            return two_runs_page(self._catalogue, query)
        loaded, page = self._resolve(path)
        pages: dict[str, Callable[[LoadedRun, Query], bytes]] = {
            "": lambda loaded, _: _overview(loaded),
            "trials": trials_page,
            "live": self._live,
            "trial": self._trial,
            "request": _request,
            "compare": self._side_by_side,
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
        return f"/{quote(name)}/" if (name := self._catalogue.named_run) else "/"

    def _resolve(self, path: str) -> tuple[LoadedRun, str]:
        name, slash, page = path.removeprefix("/").partition("/")
        return self._catalogue.load(name if slash else None), page

    def _index(self) -> bytes:
        runs = self._catalogue.listed()
        readable = [run for run in runs if not run.error]
        newest: dict[str, str] = {}
        previous = {}
        for run in reversed(readable):
            previous[run.folder], newest[run.name] = newest.get(run.name), run.folder
        return render_template(
            "runs.html",
            root=self._catalogue.root,
            runs=runs,
            names=[run.folder for run in readable],
            previous=previous,
            words=run_table,
        )

    def _live(self, loaded: LoadedRun, query: Query) -> bytes:
        live = LiveRun.of(loaded.stored.path, lambda _: self._catalogue.load(loaded.name).stored)
        trials = live.run.trials
        return render_template(
            "live.html",
            run=live.run,
            live=live,
            outcomes=Counter(map(outcome, trials)),
            latest=sorted(trials, key=lambda trial: -trial.finished_at)[:_LATEST_SHOWN],
            refresh_seconds=_REFRESH_SECONDS,
        )

    def _trial(self, loaded: LoadedRun, query: Query) -> bytes:
        run, trial = loaded.run, loaded.trial(query.get("id"))
        trajectory, annotations = TrajectoryView(run, trial), annotations_of(run)
        return render_template(
            "trial.html",
            run=run,
            run_name=loaded.name,
            trajectory=trajectory,
            page=number_in(query, "page", trajectory.pages),
            sought=query.get("q", ""),
            offer=pass_for(self._catalogue, loaded, trajectory) if trial.has_failed else None,
            others=[other for other in run.trials if other.task_id == trial.task_id and other is not trial],
            describe_call=describe_call,
            annotation=annotations.get(trial.key),
            labels=sorted({annotation.label for annotation in annotations.values()} - {""}),
            token=self.token,
            max_label=MAX_LABEL_CHARS,
            max_note=MAX_NOTE_CHARS,
        )

    def _side_by_side(self, loaded: LoadedRun, query: Query) -> bytes:
        """With no second trial named, it takes the pass that the first one's page offers."""
        one = TrajectoryView(loaded.run, loaded.trial(query.get("id")))
        name, link = query.get("run", loaded.name), query.get("with")
        if link is None:
            offer = pass_for(self._catalogue, loaded, one)
            if offer.best is None:
                raise NotFound(" ".join(["No pass of this task was found to show beside it.", *offer.notes]))
            name, link = offer.best.run_name, link_id(offer.best.trial)
        second = self._catalogue.load(name)
        other = TrajectoryView(
            second.run, second.trial(link), "" if second is loaded else f"../{quote(name)}/"
        )
        alignment = Alignment.of(one, other)
        return render_template(
            "compare.html",
            run=loaded.run,
            names=[loaded.name, name],
            trajectories=[one, other],
            alignment=alignment,
            page=number_in(query, "page", alignment.pages, alignment.opening_page),
        )


@lru_cache(maxsize=4)
def _overview(loaded: LoadedRun) -> bytes:
    run = loaded.run
    labels = {rerun_folder(run.path, arm.id): arm.label for arm in run.manifest.arms}
    reruns = {labels[each]: name for name, each in reruns_of(loaded.name, run.path).items() if each in labels}
    return overview(RunReport.of(run), linked=True, reruns=reruns)


def _request(loaded: LoadedRun, query: Query) -> bytes:
    trajectory = TrajectoryView(loaded.run, loaded.trial(query.get("id")))
    number = number_in(query, "call", len(trajectory.calls))
    return render_template(
        "request.html",
        run=loaded.run,
        trajectory=trajectory,
        number=number,
        request_view=trajectory.request_view(number),
    )
