"""The vignettes and the README run, and print what they show."""

import re
import runpy

import pytest
from helpers import ROOT, real_path

render = runpy.run_path(str(ROOT / "vignettes" / "render.py"))["render"]


def wording(page):
    """Without numbers, whose last digits and timings depend on the machine."""
    return re.findall(r"[^\W\d]{2,}", page)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("vignettes/*.md"))], ids=lambda page: page.stem)
def test_a_page_shows_what_its_code_prints(page, tmp_path, sketches):
    text = page.read_text("utf-8")
    inputs = [real_path("kouno").resolve()] if 'read_csv("kouno.csv")' in text else []
    assert wording(render(page, tmp_path, inputs)) == wording(text)
    assert all((page.parent / "figures" / figure.name).exists() for figure in tmp_path.iterdir())


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("vignettes/*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
