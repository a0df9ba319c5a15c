"""Stored runs for the audit's tests, made from sessions that have no sandbox and no server."""

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.model.prices import price
from scaffoldbench.record.events import Call
from scaffoldbench.record.folder import PATCH, TRACE
from scaffoldbench.record.manifest import ArmInfo, TaskInfo
from scaffoldbench.record.trace import Trace
from scaffoldbench.record.usage import Bill, Usage
from tests.support.conversation import CLAUDE
from tests.support.runs import make_run
from tests.support.windows import did

SOURCE = "\n".join(f"{n}\ttotal_{n} = compute({n})" for n in range(60))


def read(path, text=SOURCE):
    return did(text, "read_file", {"path": path}, kind="file", path=path)


def ran(command, text, **fields):
    return did(text, arguments={"command": command}, **fields)


def billed(session, ttl="5m", pause=1):
    """The session's trace as Claude would have billed it, with a cache of that lifetime."""
    events, last = [], None
    for event in session.trace.so_far().events:
        if isinstance(event, Call):
            prompt, output = event.bill.usage.prompt, event.bill.usage.output
            extends = last and event.keep == last.keep + len(last.add) and pause < 300
            read = last.bill.usage.prompt if extends else 0
            counts = {"cache_read": read, "cache_write": prompt - read} if ttl else {"input": prompt}
            usage = Usage(output=output, **counts)
            bill = Bill(usage=usage, cost_usd=price(CLAUDE, usage, ttl), cache_ttl=ttl)
            changes = {"model": CLAUDE, "bill": bill, "at": pause * event.step, "seconds": 0}
            last = event = event.model_copy(update=changes)
        events.append(event)
    return Trace(events)


def stored(tmp_path, session, patch="", *, scaffold=None, model="m", compaction="none", **experiment):
    """A run of one failed trial, whose fix belongs in a.py. With no `scaffold` it is as if imported.

    `session` may also be a trace.
    """
    manifest = {"tasks": [TaskInfo(id="t0", category="bugs", gold_files=("a.py",))]}
    run = make_run(tmp_path / "run", {"arm": "0"}, trial=lambda *_: {"folder": "t"}, **manifest)
    if scaffold:
        loaded = Scaffold.load(scaffold)
        names = {"scaffold": loaded.name, "model": model, "compaction": compaction}
        arm = ArmInfo(id="arm", label="arm", content={"scaffold": loaded.content(for_id=False)}, **names)
        given = Experiment(scaffolds=(scaffold,), **experiment).model_dump(mode="json")
        changed = run.manifest.model_copy(update={"arms": (arm,), "experiment": given})
        (run.path / "run.json").write_text(changed.model_dump_json())
    (run.path / "t").mkdir()
    events = session.events if hasattr(session, "events") else session.trace.so_far().events
    (run.path / "t" / TRACE).write_text("".join(event.model_dump_json() + "\n" for event in events))
    (run.path / "t" / PATCH).write_text(patch)
    return type(run).load(run.path)
