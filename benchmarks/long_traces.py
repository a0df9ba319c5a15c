"""Writes a run of long traces, for timing `audit` and `whatif`.

The code in them is the standard library's. The mix of actions and the sizes of replies and results are
close to those of the public trajectories in docs/measurements.md: about 550 tokens a step.
"""

import random
import sysconfig
from functools import cache
from pathlib import Path

from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.experiment.experiment import Experiment
from scaffoldbench.model.prices import price
from scaffoldbench.record.events import End, Start, ToolRun
from scaffoldbench.record.folder import PATCH, TRACE, RunWriter
from scaffoldbench.record.manifest import ArmInfo, Manifest, TaskInfo
from scaffoldbench.record.messages import (
    Message,
    Observation,
    Reply,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from scaffoldbench.record.tokens import message_tokens, request_tokens
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.trial import Trial
from scaffoldbench.record.usage import Bill, Usage

MODEL = "anthropic/claude-sonnet-5-5"
WINDOW = 200_000
_SCAFFOLDS = ("str_replace", "search_replace")
_MIX = {"read": 15, "sed": 15, "grep": 20, "list": 4, "edit": 14, "script": 20, "test": 8, "git": 4}

Action = tuple[str, dict[str, object], Observation]


def write_run(path: Path, traces: int, steps: int) -> None:
    contents = {name: {"scaffold": Scaffold.load(name).content(for_id=False)} for name in _SCAFFOLDS}
    arms = tuple(ArmInfo(id=n, label=n, scaffold=n, model=MODEL, content=contents[n]) for n in _SCAFFOLDS)
    experiment = Experiment(scaffolds=_SCAFFOLDS, models=(MODEL,)).model_dump(mode="json")
    names = sorted(_sources())
    tasks = tuple(
        TaskInfo(id=f"task-{number}", gold_files=(names[number % len(names)],))
        for number in range(traces // len(arms))
    )
    with RunWriter(path) as writer:
        writer.save_manifest(Manifest(name="long", arms=arms, tasks=tasks, experiment=experiment))
        for task, arm in ((task, arm) for task in tasks for arm in arms):
            trial = Trial(
                task_id=task.id, arm=arm.label, arm_id=arm.id, attempt=0, status="graded", stop="done"
            )
            folder = writer.new_trial_folder(trial.key)
            _write_trace(path / folder / TRACE, task, arm, steps)
            added = "".join(f"+{line}\n" for line in _sources()[task.gold_files[0]][50:70])
            writer.save(f"{folder}/{PATCH}", added.encode())
            done = {"folder": folder, "steps": steps, "resolved": False, "diagnosed": True}
            writer.append(trial.model_copy(update=done), sync=False)


def _write_trace(path: Path, task: TaskInfo, arm: ArmInfo, steps: int) -> None:
    chance = random.Random(f"{task.id} {arm.id}")
    files = [*task.gold_files, *chance.sample(sorted(_sources()), 11)]
    scaffold = Scaffold.load(arm.scaffold)
    request = Request(
        system=(Text(text=scaffold.settings.system),),
        tools=tuple(tool.spec for tool in scaffold.tool_defs.values()),
        messages=(Message.user(_prose(chance, 400)),),
    )
    trace = TraceWriter(path, deferred=True)
    trace.write(Start(task_id=task.id, arm_id=arm.id, attempt=0, context_window=WINDOW))
    trace.turn(request.messages[0])
    cached, new = 0, request_tokens(request)
    for trace.step in range(1, steps + 1):
        tool, arguments, seen = _action(chance, chance.choice(files))
        call = ToolCall(id=f"toolu_{chance.randbytes(12).hex()}", name=tool, arguments=arguments)
        thought = _prose(chance, 60)
        signed = {"type": "thinking", "thinking": thought, "signature": chance.randbytes(150).hex()}
        thinking = [Thinking(text=thought, wire=signed)] * (chance.random() < 0.3)
        said = Message(role="assistant", blocks=(*thinking, Text(text=_prose(chance, 35)), call))
        usage = Usage(input=3, cache_read=cached, cache_write=new, output=round(1.1 * message_tokens(said)))
        bill = Bill(usage=usage, cost_usd=price(MODEL, usage, "5m"), cache_ttl="5m")
        trace.call("agent", MODEL, request, Reply(message=said, stop="tool_use", bill=bill))
        trace.turn(said)
        trace.write(ToolRun(call=call, kind=seen.kind, path=seen.path, details=seen.details))
        answer = Message(role="user", blocks=(ToolResult.of(call, seen),))
        trace.turn(answer)
        request = request.model_copy(update={"messages": (*request.messages, said, answer)})
        cached, new = cached + new, usage.output + round(chance.uniform(1.05, 1.25) * message_tokens(answer))
    trace.write(End(stop="done"))
    trace.commit()
    trace.close()


def _action(chance: random.Random, path: str) -> Action:
    source = _sources()[path]
    size = min(300, 1 + round(chance.lognormvariate(2.9, 1.0)))
    first = chance.randrange(len(source) - size)
    lines, word = source[first : first + size], chance.choice(_words())
    numbered = list(enumerate(lines, first + 1))
    match chance.choices(list(_MIX), list(_MIX.values()))[0]:
        case "read":
            text = "\n".join(f"{number}\t{line}" for number, line in numbered)
            details = {"start_line": first + 1, "end_line": first + size}
            seen = Observation(text=text, kind="file", path=path, details=details)
            return "read_file", {"path": path, "offset": first + 1, "limit": size}, seen
        case "edit":
            old = "\n".join(lines[:8])
            seen = Observation(text=f"Edited {path}. It now reads:\n{old}", kind="edit", path=path)
            return "str_replace", {"path": path, "old_str": old, "new_str": f"{old}\n{word}()"}, seen
        case "sed":
            return _shell(f"cd /testbed && sed -n '{first + 1},{first + size}p' {path}", lines)
        case "grep":
            found = [f"{path}:{number}:{line}" for number, line in numbered]
            return _shell(f'grep -rn "{word}" --include="*.py" . | head -{size}', found)
        case "list":
            return _shell(f"find . -name '*{word}*' -not -path './.git/*'", sorted(_sources())[: 4 * size])
        case "script":
            script = "\n".join(source[first : first + 25])
            return _shell(f"cat > check.py <<'END'\n{script}\nEND\npython check.py 2>&1", lines)
        case "test":
            report = [f"tests/test_{path}::test_{word}_{number} PASSED" for number, _ in numbered * 2]
            command = f"timeout 300 python -m pytest tests/test_{path} -v -k {word} 2>&1 | tail -200"
            return _shell(command, report, kind="test", exit_code=chance.randrange(2))
        case _:
            return _shell(f"git log --oneline | head -3; git diff {path}", [f"+{line}" for line in lines])


def _shell(command: str, lines: list[str], kind: str = "command", exit_code: int = 0) -> Action:
    fields = {"text": "\n".join(lines).strip() or "(no output)", "details": {"exit_code": exit_code}}
    return "bash", {"command": command}, Observation.model_validate({**fields, "kind": kind})


def _prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_words(), k=chance.randint(words // 3, 2 * words)))


@cache
def _sources() -> dict[str, list[str]]:
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files = {path.name: path.read_text(errors="replace").splitlines() for path in paths}
    return {name: lines for name, lines in files.items() if len(lines) > 400}


@cache
def _words() -> list[str]:
    comments = (line for lines in _sources().values() for line in lines if line.lstrip().startswith("# "))
    return [word for line in comments for word in line.split() if word.isalpha()]
