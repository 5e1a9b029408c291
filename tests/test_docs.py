"""The Python examples of each page run, in order, as one program."""

import re
from pathlib import Path

import jax
import pytest

import jgen

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for example in EXAMPLE.findall(page.read_text()):
            exec(compile(example, str(page), "exec"), namespace)


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in jgen.__all__ if not re.search(rf"`(jgen\.)?{name}\b", page)] == []


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", EXAMPLE.sub("", page.read_text()))
        assert [target for target in targets if not (page.parent / target).exists()] == [], page
