"""Renders the Jinja templates. All values are escaped, and a content security policy forbids scripts."""

import json
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from scaffoldbench import formatting
from scaffoldbench.analysis.astray import LABELS
from scaffoldbench.files import content_hash
from scaffoldbench.record.trial import Trial
from scaffoldbench.report.figures import rate_with_interval
from scaffoldbench.report.pages import plot_geometry
from scaffoldbench.report.pages.causes import cause_class, letter
from scaffoldbench.report.pages.charts import colour
from scaffoldbench.report.pages.text import has, marked, visible, with_code
from scaffoldbench.report.run_table import GATE_WORDS
from scaffoldbench.report.table import Command

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'"
)


def render_template(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode(errors="replace")


def link_id(trial: Trial) -> str:
    """The id of a trial in URLs. It does not change when trials are added to the run."""
    return content_hash(trial.key)


def outcome(trial: Trial) -> str:
    if trial.status == "graded":
        return "resolved" if trial.resolved else "failed"
    return "infra-error" if trial.status == "infra_error" else "unfinished"


def _shown(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "policy": CONTENT_SECURITY_POLICY,
        "frame": plot_geometry,
        "astray_labels": LABELS,
        "gate_words": GATE_WORDS,
    }
    templates.tests["command"] = lambda note: isinstance(note, Command)
    templates.globals["sought"] = ""  # the text to mark, on a page that a search led to
    templates.filters |= {
        "cause_class": cause_class,
        "cause_letter": letter,
        "colour": colour,
        "count": formatting.count,
        "dollars": formatting.dollars,
        "has": has,
        "json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "marked": marked,
        "outcome": outcome,
        "percent": formatting.percent,
        "plural": formatting.plural,
        "rate": rate_with_interval,
        "link_id": link_id,
        "with_code": with_code,
    }
    return templates
