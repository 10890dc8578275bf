"""The reference pages list everything that there is."""

import re

import pytest

from helpers import ROOT
from oodgate.errors import Code
from oodgate.settings import Settings
from oodgate_detectors.options import Options
from oodgate_detectors.registry import METHODS

ALERTS = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/rules.yml").read_text())
LISTS = {
    "http.md": [f"| `{code}` | {code.status} |" for code in Code],
    "serving.md": [f"`--{name.replace('_', '-')}`" for name in Settings.model_fields],
    "detectors.md": [f"`{name}`" for name in (*METHODS, *Options.__struct_fields__)],
    "monitoring.md": [f"### {alert}" for alert in ALERTS],
}


@pytest.mark.parametrize("name", LISTS)
def test_nothing_is_missing(name):
    text = (ROOT / "docs" / name).read_text()
    assert [entry for entry in LISTS[name] if entry not in text] == []


def test_every_metric_is_described(app):
    text = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in re.findall(r"# TYPE (\w+)", app.get("/metrics").text) if name not in text] == []


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], page.name
