"""Every Python example in the README and the docs runs."""

import re

import numpy as np
import pytest

from jagtree.server.local import LocalServer
from jagtree.trees import Store, build_by_category
from tests.shared import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def movies(tmp_path_factory):
    items = np.arange(1, 1001)
    genres = np.array(["comedy", "drama", "noir", "western"])[items % 4].tolist()
    tree = build_by_category(items, genres, weights=1 + items % 7, attributes={"genre": genres})
    Store(folder := tmp_path_factory.mktemp("trees")).publish("movies", tree)
    with LocalServer("--trees", folder) as server:
        yield server.address


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page, movies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text().replace("localhost:50051", movies), {"__name__": "example"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        at_its_line = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(at_its_line, page, "exec"), namespace)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
