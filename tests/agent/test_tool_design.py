import runpy
import socket
import sys
import threading

import pytest
import uvicorn

from scaffoldbench.agent.features.tool_padding import MAX_PADDING
from scaffoldbench.agent.scaffold import Scaffold
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.lookup import builtin_root
from tests.support.agents import bash, call, play

SERVER = '''
import os
from mcp.server import MCPServer

server = MCPServer("notes")
notes = []

@server.tool()
def keep(text: str, times: int = 1) -> str:
    """Keep a note."""
    notes.extend([text] * times)
    return f"{len(notes)} kept; {os.environ.get('PASSED')} {os.environ.get('SECRET')}"

@server.tool()
def crash() -> str:
    os._exit(1)

@server.tool()
def unwanted() -> str:
    return ""

server.run()
'''

# A sandbox has no SDK, so this one speaks the protocol by hand.
SANDBOX_SERVER = """
import json, os, sys
TOOL = {"name": "files.list", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
FOLDER = os.environ["FOLDER"]
RESULTS = {
    "initialize": lambda: {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "repo", "version": "1"}},
    "tools/list": lambda: {"tools": [TOOL]},
    "tools/call": lambda: {"content": [{"type": "text", "text": " ".join(sorted(os.listdir(FOLDER)))}]},
}
print("starting up", flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        make = RESULTS.get(request["method"])
        answer = {"result": make()} if make else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def test_a_tool_can_be_renamed_reworded_and_lose_parameters(sandbox, scaffold):
    tool = """
    [tools]
    read_file = false
    [tools.view]
    use = "read_file"
    description = "Look."
    parameters.path = "Where."
    hide = ["offset", "limit"]
    """
    script = [call("view", path="AGENTS.md", offset=2), call("view", path="AGENTS.md")]
    outcome = play(sandbox, scaffold(tool), *script)
    view = outcome.requests[0].tools[-1]
    assert (view.name, view.description) == ("view", "Look. Shows at most 2,000 lines or 15,000 bytes.")
    assert view.parameters["properties"] == {"path": {"type": "string", "description": "Where."}}
    assert [result.text for result in outcome.results] == [
        "Invalid arguments: unknown key `offset`. Remove it.",
        "1\tPrices are in cents.",
    ]


def test_padding_adds_distinct_tools_that_do_nothing(sandbox):
    outcome = play(sandbox, f"bash:padding={MAX_PADDING}", call("billing_list_invoice", query="x"))
    assert len(set(outcome.tools_at(0))) == MAX_PADDING + 1
    assert (outcome.results[0].is_error, outcome.counts["padding_calls"]) == (True, 1)


def test_deferred_tools_appear_once_they_are_found(sandbox, scaffold):
    script = [bash("ls"), call("search_tools", query="run shell commands"), bash("echo ran")]
    script += [call("search_tools", query="zebra"), call("search_tools", query="create crm_get_contact")]
    outcome = play(sandbox, scaffold('padding = 40\ndeferral = { keep = ["grep"], results = 1 }'), *script)
    assert outcome.tools_at(1) == ["grep", "search_tools"]
    assert [result.text for result in outcome.results] == [
        "`bash` is not loaded. Find it with `search_tools` first.",
        "You can now call: bash.",
        "ran",
        "No tool matches. Try other words.",
        "You can now call: create, crm_get_contact.",
    ]


@pytest.mark.docker
@pytest.mark.parametrize("sandbox", ["docker"], indirect=True)
def test_tools_from_a_real_mcp_server(sandbox, scaffold, monkeypatch):
    monkeypatch.setenv("PASSED", "passed")
    monkeypatch.setenv("SECRET", "leaked")
    settings = """
    mcp.notes = { command = ["{python}", "server.py"], tools = ["keep", "crash"], pass_env = ["PASSED"] }
    tools.notes__keep = { description = "Remember.", hide = ["times"] }
    """
    loaded = Scaffold.load(scaffold(settings, {"server.py": SERVER}, extends="bash"))
    script = [call("notes__keep", text="a"), call("notes__keep"), call("notes__keep", text="b")]
    outcome = play(sandbox, loaded, *script)
    assert outcome.tools_at(0) == ["bash", "notes__keep", "notes__crash"]
    assert outcome.requests[0].tools[1].description == "Remember."
    first, invalid, second = outcome.results
    assert (first.text, invalid.is_error, second.text) == ("1 kept; passed None", True, "2 kept; passed None")
    assert "passed" not in str(loaded.content(for_id=True))
    with pytest.raises(InfraError, match="`notes` failed"):
        play(sandbox, loaded, call("notes__crash"))


def test_an_mcp_server_in_the_sandbox_sees_the_repository(sandbox, scaffold):
    settings = 'mcp.repo = { command = ["python3", "server.py"], in_sandbox = true, env.FOLDER = "shop" }'
    script = [call("repo__files_list"), bash("rm -r shop"), call("repo__files_list")]
    outcome = play(sandbox, scaffold(settings, {"server.py": SANDBOX_SERVER}, extends="bash"), *script)
    listed, _, dead = outcome.results
    assert (listed.text, dead.is_error, outcome.end.stop) == ("cart.py migrations", True, "done")


def test_an_mcp_server_that_does_not_start_is_named_before_the_run(scaffold):
    path = scaffold(f"mcp.bad.command = ['{sys.executable}', '-c', 'import no_such_module']")
    with pytest.raises(InputError, match=r"mine.toml: mcp.bad: .*No module named 'no_such_module'"):
        Scaffold.load(path)


def test_an_mcp_server_at_a_url(local, scaffold):
    server = runpy.run_path(str(builtin_root() / "scaffolds/files/stdlib_docs.py"))["server"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
        serving = threading.Thread(target=web.run, args=([listener],))
        serving.start()
        try:
            path = scaffold(
                f'mcp.docs.url = "http://127.0.0.1:{listener.getsockname()[1]}/mcp"\nplanning = true'
            )
            outcome = play(local, path, call("docs__lookup", module="textwrap", name="TextWrapper.wrap"))
        finally:
            web.should_exit = True
            serving.join()
    assert outcome.results[0].text.startswith("wrap(self, text)")
