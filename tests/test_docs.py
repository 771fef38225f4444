import re
import subprocess
import sys

import pytest
from support.builds import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), anchor


def test_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in CHECKOUT.glob("docs/*.md")} <= set(
        re.findall(r"docs/[\w-]+\.md", (CHECKOUT / "README.md").read_text())
    )


@pytest.mark.slow
def test_python_page_runs(tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text())
    result = subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "['bad', 'good']" in result.stdout
    assert "'input_ids': [23044, 880, 13]" in result.stdout
    assert (tmp_path / "out/beam/LATEST").exists()
