"""The Python examples of each page run, in order, as one program."""

import enum
import inspect
import re
from pathlib import Path

import jax
import pytest

import jgen

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())]

QUICK = "README.md", "calibration.md", "command-line.md", "extending.md"


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=() if page.name in QUICK else pytest.mark.exhaustive) for page in PAGES],
)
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


def public_objects():
    for module in (jgen, jgen.conjugate, jgen.maps, jgen.plot, jgen.sklearn):
        found = {name: getattr(module, name) for name in module.__all__}
        yield from (pytest.param(item, id=name) for name, item in found.items() if callable(item))


@pytest.mark.parametrize("item", list(public_objects()))
def test_a_public_docstring_lists_its_arguments_and_gives_an_example(item):
    assert ">>> " in item.__doc__
    if not (inspect.isclass(item) and issubclass(item, Warning | enum.Enum)):
        listed = " ".join(re.findall(r"^ *- (`.*?):", item.__doc__, re.M))
        assert [name for name in inspect.signature(item).parameters if f"`{name}`" not in listed] == []
