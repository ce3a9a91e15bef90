import re
from pathlib import Path

import pytest

from dmri_dcnn.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_has_every_option_and_no_other():
    commands = main, *main.commands.values()
    options = {name for item in commands for param in item.params for name in param.opts}
    listed = set(re.findall(r"--[a-z][a-z0-9-]*", (ROOT / "docs/commands.md").read_text()))
    assert listed - {"--help"} == {name for name in options if name.startswith("--")} - {
        "--version"
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", item).replace(" ", "-") for item in titles]
