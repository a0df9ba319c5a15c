"""The pinned behaviour of the engine. `make pin` runs this file to update it.

It refuses to pin new requests or new defaults for a part whose version has not been raised.
"""

import inspect
import json
import sys
import tempfile
from pathlib import Path

from scaffoldbench.agent.scaffold_file import ScaffoldSettings
from scaffoldbench.config import models_in
from scaffoldbench.context.load import BUILTIN, load_compactor
from scaffoldbench.experiment.behaviour import VERSIONS
from scaffoldbench.experiment.released import HASHES_FILE, file_hash
from scaffoldbench.files import content_hash
from scaffoldbench.model.settings import PROVIDERS
from scaffoldbench.record.manifest import Limits
from scaffoldbench.tools.builtin import BUILTIN_TOOLS
from scaffoldbench.user_code import import_object
from tests.release.scenarios import ROOT, SCENARIOS, play

PINNED = Path(__file__).with_name("requests")
DEFAULTS = Path(__file__).with_name("defaults.json")
ADVICE = "If you meant it, raise the part's number in experiment/behaviour.py, then run `make pin`."


def pinned(name):
    """The arm's id and its requests."""
    heading, _, requests = (PINNED / f"{name}.txt").read_text().partition("\n")
    return heading.removeprefix("arm: "), requests


def defaults():
    """For each part of the engine, its version and the default of each option. Ids leave defaults out."""
    parts = {"loop": _defaults_of(Limits)}
    for key, field in ScaffoldSettings.model_fields.items():
        for model in models_in(field.annotation):
            part = "loop" if key in ("tools", "output") else f"features.{key}"
            parts.setdefault(part, {}).update({f"{key}.{k}": v for k, v in _defaults_of(model).items()})
    parts |= {f"model.{name}": _defaults_of(model) for name, model in PROVIDERS.items()}
    parts |= {f"compaction.{name}": _defaults_of(load_compactor(name).found) for name in BUILTIN}
    parts |= {f"tools.{name}": _defaults_of(import_object(path)) for name, path in BUILTIN_TOOLS.items()}
    return {part: {"version": VERSIONS.get(part, 1), **options} for part, options in parts.items()}


def changed_defaults():
    """The options whose default has changed since it was pinned, though their part's version has not."""
    now = defaults()
    return [
        f"{part}: {key}"
        for part, options in json.loads(DEFAULTS.read_text()).items()
        for key, value in options.items()
        if now.get(part, {}).get("version") == options["version"] and now[part].get(key, value) != value
    ]


def built_in_files():
    paths = (path for folder in ("evals", "scaffolds") for path in sorted((ROOT / folder).rglob("*")))
    wanted = (path for path in paths if path.suffix in (".toml", ".md", ".py"))
    return {path.relative_to(ROOT).as_posix(): file_hash(path) for path in wanted}


def _defaults_of(found):
    if hasattr(found, "model_fields"):
        fields = found.model_fields.items()
        values = {
            key: field.get_default(call_default_factory=True)
            for key, field in fields
            if not field.is_required()
        }
    else:
        parameters = inspect.signature(found).parameters.values()
        values = {p.name: p.default for p in parameters if p.default is not p.empty}
    texts = {key: json.dumps(value, default=str) for key, value in values.items()}
    return {key: text if len(text) < 80 else content_hash(text) for key, text in texts.items()}


def main():
    if changed := changed_defaults():
        sys.exit(f"These defaults have changed: {', '.join(changed)}. {ADVICE}")
    files = {}
    for name, scenario in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as folder:
            arm_id, requests = play(scenario, Path(folder))
        path = PINNED / f"{name}.txt"
        if path.exists() and pinned(name)[0] == arm_id and pinned(name)[1] != requests:
            sys.exit(f"{name} sends other requests under the same id. {ADVICE}")
        files[path] = f"arm: {arm_id}\n{requests}"
    hashes = json.loads(HASHES_FILE.read_text())
    for name, current in built_in_files().items():
        hashes[name] = list(dict.fromkeys([*hashes.get(name, ()), current]))
    for path, table in ((HASHES_FILE, hashes), (DEFAULTS, defaults())):
        files[path] = (
            "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in table.items()) + "\n}\n"
        )
    for path, text in files.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
