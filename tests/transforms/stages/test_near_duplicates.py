"""The stages of `dedup: near` on synthetic rows, against exact Jaccard similarity."""

import itertools
from random import Random

import pytest
from support.near_deduplication import compute_jaccard, deduplicate_rows, list_shingles, sign_rows

from tokenbeam.transforms.stages import hash_lookup


class PageGenerator(Random):
    def make_page(self, length=300):
        return [self.getrandbits(40) for _ in range(length)]

    def edit_page(self, page, edit_count):
        page = list(page)
        for _ in range(edit_count):
            page[self.randrange(len(page))] = self.getrandbits(40)
        return page

    def make_revisions(self):
        """Each row has a similarity of 0.93 to the next, and the first has nothing in common with the last."""
        return list(itertools.accumulate(range(400), lambda page, _: self.edit_page(page, 2), initial=self.make_page()))

    def make_clusters_with_outlier(self):
        """The first row of each cluster is near the threshold to the others, so it takes some and leaves some."""
        pages = [self.make_page() for _ in range(15)]
        return [self.edit_page(page, self.randint(1, 2) if index else 6) for page in pages for index in range(25)]

    def make_templated_rows(self):
        """Rows with a similarity of 0.7 share many buckets, whose leaders hide the copies from each other."""
        template = self.make_page(250)
        rows = [template + self.make_page(50) for _ in range(250)]
        return rows + [self.edit_page(row, 3) for row in rows[100:]]

    def make_mixed_rows(self):
        rows = [self.make_page(self.choice([1, 4, 30, 100, 100, 100])) for _ in range(12)]
        for _ in range(150):
            rows.append(self.edit_page(self.choice(rows[-20:]), self.choice([0, 0, 1, 1, 2, 3])))
        return self.sample(rows, len(rows)) if self.random() < 0.5 else rows


@pytest.mark.parametrize("make_rows", ["make_revisions", "make_clusters_with_outlier", "make_templated_rows"])
def test_similar_pairs_lose_one_row_and_dissimilar_rows_stay(make_rows):
    rows = getattr(PageGenerator(0), make_rows)()
    kept_rows, shingles = deduplicate_rows(rows, 100).kept_rows, list(map(list_shingles, rows))
    shingles = [set(map(hash, row)) for row in shingles]
    pairs = [
        (first, second)
        for first, second in itertools.combinations(range(len(rows)), 2)
        if (shared_count := len(shingles[first] & shingles[second]))
        >= 0.9 * (len(shingles[first]) + len(shingles[second]) - shared_count)
    ]
    assert len(pairs) > 100
    assert sum(first in kept_rows or second in kept_rows for first, second in pairs) >= 0.98 * len(pairs)
    assert min(compute_jaccard(rows[row], rows[kept_row]) for row, kept_row in kept_rows.items()) >= 0.6


@pytest.mark.parametrize("seed", range(12))
def test_invariants_hold_for_any_grouping_and_arrival_order(monkeypatch, seed):
    generator = PageGenerator(seed)
    rows, threshold = generator.make_mixed_rows(), generator.choice([0.5, 0.7, 0.8, 0.8, 0.9, 1])
    options = {"held_out_count": generator.choice([0, 30, 80]), "threshold": threshold}
    kept_rows, match_counts, _ = deduplicate_rows(rows, len(rows), **options)
    signatures = sign_rows(rows)
    assert kept_rows
    for row, kept_row in kept_rows.items():
        assert kept_row not in kept_rows
        assert match_counts[row] == (signatures[row] == signatures[kept_row]).sum() >= threshold * 128
        assert row >= options["held_out_count"] or kept_row < options["held_out_count"]
    remaining = [tuple(words) for row, words in enumerate(rows) if row not in kept_rows]
    assert len(set(remaining)) == len(remaining)

    monkeypatch.setattr(hash_lookup, "ROWS_PER_PARTITION", 1000)
    regrouped = deduplicate_rows(rows, generator.randint(15, 60), reverses_blocks=True, **options)
    assert (regrouped.kept_rows, regrouped.match_counts) == (kept_rows, match_counts)


def test_chain_does_not_drop_dissimilar_row():
    page = PageGenerator(0).make_page(1400)
    rows = [page[start : start + 1000] for start in (0, 70, 140, 210)]  # 0.87 to the next row, and 0.75 to the second.
    assert deduplicate_rows(rows, 1).kept_rows in ({1: 0, 3: 2}, {1: 0, 2: 3})


def test_row_that_another_names_is_not_dropped_in_later_round():
    """Pages near the threshold to each other can both be kept in the first round, and meet in the second."""
    generator = PageGenerator(0)
    template = generator.make_page(92)
    pages = [template + generator.make_page(12) for _ in range(300)]
    kept_rows = deduplicate_rows(pages + [[*page, 0] for page in pages], 200).kept_rows
    assert len(kept_rows) >= len(pages)
    assert kept_rows.keys().isdisjoint(kept_rows.values())


def test_exact_copy_of_dropped_row_names_kept_row():
    generator = PageGenerator(0)
    page = generator.make_page()
    copy = generator.edit_page(page, 2)
    result = deduplicate_rows([page, page, copy, copy, copy, copy, page], 2)
    assert result.kept_rows == dict.fromkeys(range(1, 7), 0)
    assert [count == 128 for _, count in sorted(result.match_counts.items())] == [True, *[False] * 4, True]


@pytest.mark.parametrize("cluster", ["copies", "near copies", "template"])
def test_large_cluster_gives_no_partition_an_entry_for_each_row(monkeypatch, cluster):
    """A partition gets up to `ROWS_PER_PARTITION` entries on average, and one for each group from a frequent key."""
    monkeypatch.setattr(hash_lookup, "ROWS_PER_PARTITION", 2000)
    generator, row_count = PageGenerator(0), 8000
    page = generator.make_page(60)
    suffix_length = {"copies": 0, "near copies": 1, "template": 20}[cluster]
    result = deduplicate_rows([page + generator.make_page(suffix_length) for _ in range(row_count)], 2000)
    assert max(result.entry_counts.values()) < 2200
    assert len(result.kept_rows) == row_count - 1 if suffix_length < 20 else len(result.kept_rows) < row_count // 100
