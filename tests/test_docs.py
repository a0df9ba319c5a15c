import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_docs_leads_somewhere():
    dead = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.name}: {file}#{anchor}")
    assert dead == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_command_reference_is_up_to_date(tmp_path):
    fresh = tmp_path / "commands.md"
    subprocess.run([sys.executable, ROOT / "docs/generate_commands.py", fresh], check=True)
    assert {"run", "tasks-mine"} <= anchors(fresh)
    assert (ROOT / "docs/commands.md").read_text() == fresh.read_text(), (
        "docs/commands.md is stale. Regenerate it with: make docs"
    )
