import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import adversarial_text
from support.builds import build_rows, make_rows

from tokenbeam.dataset.features import Feature, Role
from tokenbeam.dataset.manifest import InputFile, Manifest
from tokenbeam.dataset.reporting.html import splits_long_rows, write_report
from tokenbeam.dataset.reporting.html.charts import compute_histogram
from tokenbeam.dataset.reporting.lengths import compute_length_bins


class Page(HTMLParser):
    """Parses a report into its elements and the text of each section."""

    def __init__(self, data):
        super().__init__()
        self.source = Path(data.path, "report.html").read_bytes().decode()
        self.elements, self._texts = [], {None: ""}
        self.feed(self.source)
        self.sections = {name: " ".join(text.split()) for name, text in self._texts.items() if name}

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "section":
            self._texts[dict(attributes)["id"]] = ""
        self.handle_data(" " * (tag in ("td", "th", "dd", "div")))

    def handle_data(self, data):
        self._texts[list(self._texts)[-1]] += data


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    directory, keys = tmp_path_factory.mktemp("report"), {"input.max_bad_rows": 1, "dedup": "exact"}
    rows = make_rows(200)
    added_rows = [{"text": f"{row} {'good ' * 60}", "label": "pos"} for row in range(20)]
    added_rows += [{"text": "", "label": "pos"}, {"text": "unlabelled"}, rows[0]]
    return build_rows(directory, rows, keys), build_rows(directory, rows + added_rows, keys | {"output.hosts": 2})


def test_valid_first_version_has_no_findings(versions):
    sections = Page(versions[0]).sections
    assert next(iter(sections.values())).startswith("Nothing needs attention")
    assert "every row that was read is in a split" in sections["dropped-rows"]
    assert "the first version" in sections["changes"]


def test_sections_match_manifest(versions):
    page, manifest = Page(versions[1]), versions[1].manifest
    sections, train = page.sections, manifest.splits["train"]
    assert "2 findings need attention 1 bad row was dropped." in sections["attention"]
    assert "9% of the rows are truncated." in sections["attention"]
    assert re.search(rf"223 rows read.* train {train.rows} .* bad 1 .* empty 1 .* duplicate 1 ", sections["rows"])
    assert "max_length 32" in sections["lengths"]
    assert f"train {train.rows} {train.records} {train.truncated / train.rows:.1%}" in sections["splits"]
    assert f"1 pos {train.label_counts['pos'] / train.rows:.1%} {train.label_counts['pos']}" in sections["labels"]
    assert re.search(r"train 0 label_ids \d \('(neg|pos)'\) example_id \d+ tokens \[CLS] ", sections["samples"])
    assert re.search(
        r"bad .*'label'.* rows.jsonl, line 222 empty .* line 221 dupl.* line 223", sections["dropped-rows"]
    )
    assert re.search(r"1 file changed .* output.hosts 1 2 .* read 200 223 \+23", sections["changes"])
    assert "train 2 " in sections["shards"]
    links = {attributes["href"] for tag, attributes in page.elements if tag == "a"}
    assert links == {"#dropped-rows", "#lengths"}


def test_user_text_is_escaped():
    page = Page(adversarial_text.build_adversarial_versions()[1])
    assert not {tag for tag, _ in page.elements} & {"script", "img", "iframe", "object", "form"}
    allowed = {"lang", "charset", "name", "content", "http-equiv", "rel", "href", "class", "id", "style", "title"}
    allowed |= {"role", "aria-label", "aria-hidden", "colspan", "dir"}
    assert {name for _, attributes in page.elements for name in attributes} <= allowed
    assert not adversarial_text.FORBIDDEN & set(page.source)
    assert adversarial_text.MARKUP in page.sections["samples"]
    assert adversarial_text.MARKUP[:50] in page.sections["attention"]
    for section in "labels", "samples", "dropped-rows", "changes", "provenance":
        assert r"\x1b[2J" in page.sections[section]


@pytest.mark.slow
def test_page_stays_small_for_many_files_shards_and_labels(tmp_path):
    data, indices = build_rows(tmp_path, make_rows(50)), range(100_000)
    previous, manifest = data.manifest, data.manifest.model_copy(deep=True)
    manifest.inputs = [InputFile(path=f"/in/{n}", split=None, bytes=n, identity=str(n)) for n in indices]
    manifest.labels += map(str, indices)
    train = manifest.splits["train"]
    train.label_counts |= {str(n): n + 1 for n in indices}
    train.shards *= len(indices)
    write_report(data.path, manifest, previous)
    page = Page(data)
    assert len(page.source) < 80_000
    assert "100,000 files added" in page.sections["changes"]
    assert re.search(r" 99999 .* And 99,972 more labels", page.sections["labels"])


@given(st.lists(st.integers(0, 200) | st.integers(0, 10**7), max_size=50), st.integers(1, 5000))
def test_every_row_is_in_the_bar_for_its_length(lengths, max_length):
    chart = compute_histogram(Counter(compute_length_bins(np.array(lengths, np.int64)).tolist()), max_length)
    for bar in chart.bars:
        assert bar.rows == sum(bar.first <= length and (bar.last is None or length <= bar.last) for length in lengths)
    assert sum(bar.rows for bar in chart.bars) == len(lengths)
    assert len(chart.bars) <= 64
    assert 0 < chart.limit < 100


@pytest.mark.parametrize(
    ("shapes_by_role", "task_config", "expected"),
    [
        ({Role.CAUSAL_TOKENS: [8]}, {"pad": True}, True),
        ({Role.CAUSAL_TOKENS: None}, {"pad": False}, False),
        ({Role.CAUSAL_TOKENS: [8], Role.LOSS_MASK: [8]}, {}, False),
        ({Role.TOKENS: [8]}, {"mask_rate": 0}, True),
        ({Role.TOKENS: [8], Role.ANSWER_START: []}, {}, True),
        ({Role.TOKENS: [8], Role.LABEL: [8]}, {}, True),
        ({Role.TOKENS: [8], Role.LABEL: []}, {}, False),
        ({Role.TOKENS: [8], Role.DECODER_TARGETS: [8]}, {}, False),
    ],
)
def test_long_row_handling_follows_roles_and_config(shapes_by_role, task_config, expected):
    features = {str(role): Feature(shape=shape, role=role) for role, shape in shapes_by_role.items()}
    config = {"task": {"max_length": 8, **task_config}}
    assert (
        splits_long_rows(Manifest.model_construct(task="my_tasks:Subclass", features=features, config=config))
        is expected
    )
