"""The Beam building blocks that run a stage's plain function, merge statistics, and exchange rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from .context import BuildContext
from .stages import exchange
from .stages.elements import Partition, RetainedRows, RoutedRows, ShuffleBlock
from .stages.statistics import BuildStats, ExchangeStats, Stats

type PCollection = Any
type PCollections = Any
"""A tuple of them. Beam warns about any more exact annotation of `expand`."""
type Stage = Callable[..., Iterable[object]]
"""Takes the `BuildContext`, an element and any side inputs, and yields elements and `Stats`."""


class StageFn(beam.DoFn):
    """Calls `stage` for each element, and tags each result with its type.

    With `source`, the input is the output of the `Exchange` of that name, and `stage` gets a `Partition`. `targets`
    names the exchange for each class of `RoutedRows`, which leave as `ShuffleBlock`s. All `Stats` of one call leave as
    a single `BuildStats`, with the counts of rows received and sent. So the consistency check detects any lost result.
    """

    def __init__(
        self, context: BuildContext, stage: Stage, source: str | None = None, targets: Mapping[type, str] | None = None
    ) -> None:
        self.context, self.stage, self.source, self.targets = context, stage, source, targets or {}

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        monitor, spec, stats = self.context.monitor, self.context.spec, BuildStats()
        if monitor.is_stopped:
            return
        if self.source:
            element = Partition(*element)
        with monitor.report_errors():
            for result in self.stage(self.context, element, *side_inputs):
                if isinstance(result, Stats):
                    stats.add(result)
                    continue
                values: Iterable[object] = [result]
                if isinstance(result, RoutedRows):
                    stats.add(ExchangeStats.for_sent(self.targets[type(result)], len(result.destinations)))
                    has_one_pass = not spec.bucket_count or isinstance(result, RetainedRows)
                    rows = result if has_one_pass else exchange.route_to_buckets(result, spec.bucket_count)
                    values = exchange.partition_rows(rows, spec.shuffle_directory)
                tag = (RoutedRows if isinstance(result, ShuffleBlock) else type(result)).__name__
                for value in values:  # `GroupByKey` needs a plain tuple.
                    yield beam.pvalue.TaggedOutput(tag, tuple(value) if isinstance(value, ShuffleBlock) else value)
        if self.source:
            stats.add(ExchangeStats.for_received(self.source, element.rows_read))
        if stats:
            yield beam.pvalue.TaggedOutput(BuildStats.__name__, stats)


class RelayFn(StageFn):
    """A `StageFn` after a `GroupByKey`, which passes the values of a negative key on unchanged, as `RoutedRows`.

    A value can thus skip several stages without a second path through the graph. Flink 1's optimizer visits every path,
    so each bypass around a stage would double its time.
    """

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        key, values = element
        if key >= 0:
            return super().process(element, *side_inputs)
        return (beam.pvalue.TaggedOutput(RoutedRows.__name__, (key, value)) for value in values)


@dataclass
class RunStage(beam.PTransform):
    """Runs `stage_fn`, and returns one collection for each of `output_types`. `singletons` are its side inputs.

    Outputs are tagged by their exact class, so a stage that feeds several exchanges yields subclasses of `RoutedRows`.
    """

    stage_fn: StageFn
    output_types: Sequence[type]
    singletons: Sequence[PCollection] = ()

    def expand(self, elements: PCollection) -> PCollections:
        tags = [output_type.__name__ for output_type in self.output_types]
        side_inputs = map(beam.pvalue.AsSingleton, self.singletons)
        outputs = elements | "Process" >> beam.ParDo(self.stage_fn, *side_inputs).with_outputs(*tags)
        return tuple(outputs[tag] for tag in tags)


@dataclass
class GroupBy(beam.PTransform):
    """Groups elements by the integer `get_key`, into pairs of a key and its elements."""

    get_key: Callable[[Any], int]

    def expand(self, elements: PCollection) -> PCollection:
        get_key = self.get_key
        return elements | "AddKeys" >> beam.Map(lambda element: (get_key(element), element)) | _group_by_key()


class Redistribute(GroupBy):
    """Spreads elements over the workers by their distinct integer keys."""

    def expand(self, elements: PCollection) -> PCollection:
        return super().expand(elements) | "RemoveKeys" >> beam.FlatMapTuple(lambda _, values: values)


@dataclass
class MergeStats(beam.PTransform):
    """Merges collections of `BuildStats` into one element. A large job merges in two steps, to spare one worker.

    The collections must have no other consumer, or Flink's runner cannot fuse the graph. A stage that reads merged
    statistics therefore passes them on as an output of its own.
    """

    context: BuildContext
    may_be_empty: bool = False
    """Whether to supply an element for empty collections. That takes several more transforms, each slow to build."""

    def expand(self, collections: PCollections) -> PCollection:
        merge = beam.CombineGlobally(_MergeStatsFn()).with_defaults(self.may_be_empty)
        bucket_count = self.context.spec.bucket_count
        return collections | beam.Flatten() | (merge.with_fanout(bucket_count) if bucket_count else merge)


@dataclass
class Exchange(beam.PTransform):
    """Takes the blocks of the `RoutedRows` that a `StageFn` sent to `name`, and groups them by destination.

    With `chunk_groups`, the destinations are their ids, and each chunk group is returned among its blocks.
    """

    context: BuildContext
    name: str
    chunk_groups: PCollection | None = None

    def default_label(self) -> str:
        return f"Exchange{self.name}"

    def expand(self, blocks: PCollection) -> PCollection:
        def forward(context: BuildContext, bucket: tuple[int, Any]) -> Iterator[ShuffleBlock]:
            for rows in exchange.route_from_bucket(Partition(*bucket)):
                yield from exchange.partition_rows(rows, context.spec.shuffle_directory)

        if self.context.spec.bucket_count:
            buckets = blocks | "GroupByBucket" >> _group_by_key()
            (blocks,) = buckets | "Forward" >> RunStage(RelayFn(self.context, forward), [RoutedRows])
        if self.chunk_groups is not None:
            keyed_groups = self.chunk_groups | "KeyChunkGroups" >> beam.Map(lambda group: (group.id, group))
            blocks = (blocks, keyed_groups) | beam.Flatten()
        return blocks | _group_by_key()


def report_progress(context: BuildContext, **counts: int) -> None:
    """Add `counts` to the runner's metrics and the progress bar. A retry counts twice, so nothing else reads them."""
    for name, count in counts.items():
        Metrics.counter("tokenbeam", name).inc(count)
    context.monitor.add_progress(counts)


def _group_by_key() -> Any:
    return beam.GroupByKey().with_input_types(tuple[int, Any])


class _MergeStatsFn(beam.CombineFn):
    def create_accumulator(self) -> BuildStats:
        return BuildStats()

    def add_input(self, total: BuildStats, stats: BuildStats) -> BuildStats:
        total.merge(stats)
        return total

    def merge_accumulators(self, totals: Iterable[BuildStats]) -> BuildStats:
        merged = BuildStats()
        for total in totals:
            merged.merge(total)
        return merged

    def extract_output(self, total: BuildStats) -> BuildStats:
        return total
