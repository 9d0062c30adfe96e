"""Every Python block of the manual runs, in order within its page, and every link leads somewhere."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INDEX = ROOT / "figures" / "README.md"
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
#: Its blocks need libraries that are no dependencies, and are run apart.
FRAMEWORKS = ROOT / "docs" / "frameworks.md"
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page != FRAMEWORKS and BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(BLOCK.findall(page.read_text("utf-8"))), page.name, "exec"), {})


@pytest.mark.parametrize("block", BLOCK.findall(FRAMEWORKS.read_text("utf-8")), ids=["jax", "torch"])
def test_a_flow_works_inside_a_framework(block, request):
    if not find_spec(name := request.node.callspec.id):
        pytest.skip(f"{name} is not installed")
    # In a process of its own, since either starts threads that would make a later fork unsafe.
    subprocess.run([sys.executable, "-c", block], cwd=ROOT, check=True)


def links(page):
    return re.findall(r"\]\(([^)#]*)(?:#([^)]*))?\)", BLOCK.sub("", page.read_text("utf-8")))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_has_its_target():
    for page in (ROOT / "README.md", INDEX, *ROOT.glob("docs/*.md")):
        for path, anchor in links(page):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_the_indexes_are_whole():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= {path for path, _ in links(ROOT / "README.md")}
    figures = {path.name for path in INDEX.parent.iterdir() if path.suffix != ".pdf" and path != INDEX}
    scripts = {f"../experiments/{path.name}" for path in ROOT.glob("experiments/[a-z]*.py")}
    assert figures | scripts == {path for path, _ in links(INDEX)}
