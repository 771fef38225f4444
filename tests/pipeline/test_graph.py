"""Properties of the graph that the local runner does not require, but others do."""

import functools
from collections import Counter

import apache_beam as beam
import pytest
from apache_beam.pipeline import PipelineVisitor
from apache_beam.portability.common_urns import primitives
from support.builds import build_rows, make_rows

from tokenbeam.dataset.errors import TokenbeamError


@pytest.mark.parametrize("beam_args", [[], pytest.param(["--experiments=tokenbeam_fan_out=2"], marks=pytest.mark.slow)])
def test_flatten_inputs_have_no_other_consumer(tmp_path, monkeypatch, beam_args):
    """Otherwise Flink's runner fails with "consumed but never produced"."""
    graphs, run = [], beam.Pipeline.run
    monkeypatch.setattr(beam.Pipeline, "run", lambda pipeline: graphs.append(pipeline.to_runner_api()) or run(pipeline))
    rows = [row | {"other": "good"} for row in make_rows(20)]
    build_rows(tmp_path, rows, {"dedup": "exact", "task.text_pair": "other"}, beam_args)
    leaves = [transform for transform in graphs[0].components.transforms.values() if not transform.subtransforms]
    consumer_counts = Counter(name for transform in leaves for name in transform.inputs.values())
    flattens = [transform for transform in leaves if transform.spec.urn == primitives.FLATTEN.urn]
    assert {consumer_counts[name] for transform in flattens for name in transform.inputs.values()} == {1}


def test_graph_has_few_paths(tmp_path, monkeypatch):
    """Flink 1's optimizer visits every path through the graph, and does not finish with billions."""
    path_counts = []

    def count_paths(pipeline, *_):
        @functools.cache
        def count_paths_to(transform):
            inputs = [*transform.inputs, *(side_input.pvalue for side_input in transform.side_inputs)]
            return sum(count_paths_to(value.producer) for value in inputs if value.producer) or 1

        class Visitor(PipelineVisitor):
            def visit_transform(self, transform):
                path_counts.append(count_paths_to(transform))

        pipeline.visit(Visitor())
        raise TokenbeamError("counted")

    monkeypatch.setattr(beam.Pipeline, "run", count_paths)
    with pytest.raises(TokenbeamError, match="counted"):
        build_rows(tmp_path, make_rows(10), {"dedup": "near", "mixture.tokens": 10, "task.text_pair": "text"})
    assert 100 < max(path_counts) < 500_000
