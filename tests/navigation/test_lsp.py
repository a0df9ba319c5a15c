import pytest

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.tools.lsp import find_definition, find_references, show_type
from scaffoldbench.tools.protocol import ToolError

# Answers as other servers may: a question of its own first, links rather than locations, Markdown hovers.
OTHER_SERVER = r"""
import json, sys

def send(**message):
    body = json.dumps(message).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\nContent-Type: json\r\n\r\n%b" % (len(body), body))
    sys.stdout.flush()

def receive():
    size = int(sys.stdin.buffer.readline().split()[1])
    return json.loads(sys.stdin.buffer.read(size + 2))

while message := receive():
    method, params = message["method"], message["params"]
    if method == "initialize":
        send(id=message["id"], method="workspace/configuration", params={"items": [{}]})
        assert receive()["result"] == [None]
        send(id=message["id"], result={})
    elif method == "textDocument/didOpen":
        document = params["textDocument"]
    elif method == "textDocument/definition":
        link = {"targetUri": document["uri"], "targetSelectionRange": {"start": {"line": 0}}}
        send(id=message["id"], result=[link])
    elif method == "textDocument/hover":
        send(id=message["id"], result={"contents": [{"value": document["languageId"]}, "more"]})
    elif method == "textDocument/references":
        sys.exit()
"""


def test_ty_tells_a_method_from_its_namesake(workspace):
    place = "shop/checkout.py", 5, "cart.total"  # after emoji, which take two UTF-16 units each
    assert find_definition(workspace, *place).text == "shop/cart.py:9:    def total(self) -> float:"
    uses = [line.split(":")[0] for line in find_references(workspace, *place).text.split("\n")]
    assert uses == ["shop/cart.py", "shop/checkout.py", "tests/test_cart.py"]
    assert find_references(workspace, *place, max_results=1).text.endswith(
        "\n[2 more: shop/checkout.py:5, tests/test_cart.py:5. Read those files, or search them with grep.]"
    )
    described = show_type(workspace, *place).text
    assert "-> float" in described
    assert "with tax" in described


def test_ty_sees_what_the_shell_has_changed(workspace):
    def uses():
        return find_references(workspace, "shop/cart.py", 9, "total").text

    assert "shop/checkout.py:5:" in uses()
    script = (
        "sed -i '1i # moved' shop/checkout.py; cp shop/checkout.py 'shop/new é.py'; rm tests/test_cart.py"
    )
    workspace.sandbox.run(script, timeout=30)
    places = [line.rsplit(":", 1)[0] for line in uses().split("\n")[1:]]
    assert places == ["shop/checkout.py:6", "shop/new é.py:6"]


def test_another_language_takes_one_setting_and_a_crash_costs_one_call(workspace):
    sandbox = workspace.sandbox
    sandbox.write(f"{sandbox.tmpdir}/server.py", OTHER_SERVER.encode())
    sandbox.write("a b.rb", b"def go; end\ngo\n")
    servers = {"rb": f"python {sandbox.tmpdir}/server.py"}
    assert find_definition(workspace, "a b.rb", 2, "go", servers=servers).text == "a b.rb:1:def go; end"
    with pytest.raises(ToolError, match="has ended"):
        find_references(workspace, "a b.rb", 2, "go", servers=servers)
    assert show_type(workspace, "a b.rb", 2, "go", servers=servers).text == "rb\nmore"


def test_a_server_that_cannot_start_is_no_fault_of_the_model(workspace, monkeypatch, tmp_path):
    with pytest.raises(InfraError, match=r"no-such-server.*not found"):
        show_type.prepare(workspace, servers={"go": "no-such-server"})
    monkeypatch.setenv("SCAFFOLDBENCH_TY", str(tmp_path / "ty"))
    with pytest.raises(InputError, match="no file at"):
        show_type.check()
    (tmp_path / "ty").write_bytes(b"\xcf\xfa\xed\xfe\0")  # built for macOS
    with pytest.raises(InfraError, match="Linux build"):
        show_type.prepare(workspace)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (("shop/cart.py", 8, "total"), "nearest lines that have it: 9"),
        (("shop/cart.py", 800, "absent"), "No line of the file"),
        (("README.md", 1, "total"), "no language server for README.md, only for python"),
    ],
)
def test_mistakes_are_explained(workspace, place, message):
    with pytest.raises(ToolError, match=message):
        find_definition(workspace, *place)
