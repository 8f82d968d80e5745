"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import qube_rt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples(page):
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})


def test_the_example_rig_file():
    (text,) = blocks(ROOT / "docs" / "rigs.md", "toml")
    Path("rig.toml").write_text(text)
    assert qube_rt.run(rig="sim:rig.toml", fast=True).summary.catch_time > 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-").replace("'", "") for heading in headings]
