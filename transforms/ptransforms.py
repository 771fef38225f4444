"""The PTransforms of a build. Each `run_*` closure passes a stage only the parts of the context that it uses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import apache_beam as beam

from ..dataset.manifest import Manifest
from .beam_stages import (
    Exchange,
    GroupBy,
    MergeStats,
    PCollection,
    PCollections,
    Redistribute,
    RunStage,
    StageFn,
    report_progress,
)
from .context import BuildContext
from .runtime.file_sets import find_file_sets
from .stages import (
    overlap,
    partition,
    sample,
    segments,
    shard_planning,
)
from .stages.elements import (
    CarriedRows,
    ChunkGroup,
    ChunkSummary,
    FileBatch,
    InputRange,
    Partition,
    RoutedRows,
    RowPlan,
    ShardPlan,
    WorkUnit,
)
from .stages.manifest import add_features, add_incremental_state, complete_shards, make_manifest
from .stages.plan import group_chunks, plan_rows
from .stages.publish import publish_version
from .stages.shuffle import RoutedExamples, RoutedOverlapHashes, RoutedTextHashes, shuffle_group
from .stages.statistics import (
    BuildStats,
    FileStats,
    ShuffleStats,
    SourceStats,
    Stats,
    TokenizeStats,
)
from .stages.tokenize import tokenize_unit
from .stages.write import write_shard
from .tasks import TASKS

_EXAMPLES, _ROW_HASHES, _TEXT_HASHES = "Examples", "RowHashes", "TextHashes"
"""The exchanges through which `ShuffleExamples` sends to `WriteShards` and `CountOverlap`."""


class PlannedRows(NamedTuple):
    """The collections that describe the tokenized input."""

    chunk_groups: PCollection
    plan: PCollection
    """One `RowPlan`."""
    stats: tuple[PCollection, ...]
    """Collections of `BuildStats`, from all stages so far."""


class ShuffledExamples(NamedTuple):
    shards: PCollection
    """The blocks of examples, grouped by shard."""
    carried_rows: PCollection
    plan: PCollection
    shard_plan: PCollection
    stats: tuple[PCollection, ...]


@dataclass
class BuildTransform(beam.PTransform):
    context: BuildContext


class PartitionFiles(BuildTransform):
    """Takes one element, which signals that the file list is saved, and returns `WorkUnit`s."""

    def expand(self, start: PCollection) -> PCollection:
        def run_batch_files(context: BuildContext, _: object) -> Iterator[FileBatch]:
            # A custom task may read `Batch.file`, so it gets each file by itself.
            file_sets = find_file_sets(context.files) if type(context.config.task) in TASKS.values() else []
            return partition.batch_files(context.files, context.spec.block_bytes, file_sets)

        def run_divide_files(context: BuildContext, files: FileBatch) -> Iterator[InputRange]:
            cache = None if context.spec.force else context.cache
            select_source, directory = context.block_tokenizer.select_source, context.layout.spill_directory
            return partition.divide_files(
                files, context.files, lambda file: select_source(file).read_options, cache, directory
            )

        def run_pack_work_units(context: BuildContext, group: tuple[int, Iterable[InputRange]]) -> Iterator[WorkUnit]:
            base = context.base
            return partition.pack_work_units(
                *group, context.spec.block_bytes, lambda index: bool(base and base.has_file(index))
            )

        (batches,) = start | "BatchFiles" >> RunStage(StageFn(self.context, run_batch_files), [FileBatch])
        batches |= "RedistributeFiles" >> Redistribute(lambda files: files.file_indices.start)
        (ranges,) = batches | "DivideFiles" >> RunStage(StageFn(self.context, run_divide_files), [InputRange])
        ranges |= "GroupRanges" >> GroupBy(lambda input_range: input_range.file_group)
        (units,) = ranges | "PackWorkUnits" >> RunStage(StageFn(self.context, run_pack_work_units), [WorkUnit])
        return units | "RedistributeUnits" >> Redistribute(lambda unit: unit.id)


class TokenizeFn(StageFn):
    """Tokenizes a `WorkUnit`. All instances and threads of a worker process share one tokenizer."""

    def __init__(self, context: BuildContext) -> None:
        super().__init__(context, self._tokenize)

    def setup(self) -> None:
        with self.context.monitor.report_errors():
            self.context.tokenizer.set_up()

    @staticmethod
    def _tokenize(context: BuildContext, unit: WorkUnit) -> Iterator[ChunkSummary | Stats]:
        files, spill_directory, force = context.files, context.layout.spill_directory, context.spec.force
        for result in tokenize_unit(
            unit, files, context.block_tokenizer, context.cache, spill_directory, context.base, force=force
        ):
            if isinstance(result, ChunkSummary):
                yield result
                continue
            tokenized, sources = result.get(TokenizeStats), result.get(SourceStats)
            report_progress(
                context,
                bytes_tokenized=tokenized.tokenized_bytes,
                bytes_reused=tokenized.reused_bytes,
                **_get_row_counts(sources),
            )
            yield from (tokenized, sources)


class TokenizeUnits(BuildTransform):
    """Takes `WorkUnit`s, and returns `ChunkSummary`s and `BuildStats`."""

    def expand(self, units: PCollection) -> PCollections:
        return units | "Tokenize" >> RunStage(TokenizeFn(self.context), [ChunkSummary, BuildStats])


class PlanRows(BuildTransform):
    """Takes the outputs of `TokenizeUnits`, and returns `PlannedRows`."""

    def expand(self, tokenized: PCollections) -> PCollections:
        def run_group_chunks(context: BuildContext, summaries: tuple[int, Iterable[ChunkSummary]]) -> Iterator[object]:
            return group_chunks(*summaries, context.files, context.spec.block_bytes)

        def run_plan_rows(context: BuildContext, stats: BuildStats) -> Iterator[RowPlan | BuildStats]:
            spec = context.spec
            plan = plan_rows(stats, context.files, context.config, spec.previous_labels, spec.pinned_groups)
            if context.config.output.incremental:
                first_ids = segments.assign_example_ids(context.files, stats.get(FileStats).rows, context.base)
                plan = replace(plan, first_example_ids=first_ids)
            yield from (plan, stats)

        summaries, tokenize_stats = tokenized
        summaries |= GroupBy(lambda summary: summary.file_group)
        groups, file_stats = summaries | "GroupChunks" >> RunStage(
            StageFn(self.context, run_group_chunks), [ChunkGroup, BuildStats]
        )
        stats = (tokenize_stats, file_stats) | MergeStats(self.context, may_be_empty=True)
        row_plan, stats = stats | "Plan" >> RunStage(StageFn(self.context, run_plan_rows), [RowPlan, BuildStats])
        return PlannedRows(groups | Redistribute(lambda group: group.id), row_plan, (stats,))


class ShuffleExamples(BuildTransform):
    """Takes `PlannedRows`, plans the shards, and returns `ShuffledExamples`."""

    def expand(self, planned: PCollections) -> PCollections:
        def run_measure_splits(context: BuildContext, group: ChunkGroup, plan: RowPlan) -> Iterator[ChunkGroup | Stats]:
            yield from (group, *shard_planning.measure_splits(group, plan, context.row_loader))

        def run_plan_shards(context: BuildContext, stats: BuildStats) -> Iterator[ShardPlan | BuildStats]:
            def estimate_bytes() -> float:
                return sample.estimate_bytes_per_weight(context.files, context.block_tokenizer)

            yield from (shard_planning.plan_shards(stats, context.config, estimate_bytes, context.base), stats)

        def run_shuffle_group(
            context: BuildContext, group: ChunkGroup, plan: RowPlan, shards: ShardPlan
        ) -> Iterator[object]:
            directory = context.layout.version_directory
            for result in shuffle_group(group, plan, shards, context.row_loader, context.tokenizer, directory):
                if isinstance(result, ShuffleStats):
                    report_progress(context, rows_shuffled=result.rows_read)
                elif isinstance(result, SourceStats):
                    report_progress(context, **_get_row_counts(result))
                yield result

        context, plan = self.context, planned.plan
        measure_stage = RunStage(StageFn(context, run_measure_splits), [ChunkGroup, BuildStats], [plan])
        groups, weights = planned.chunk_groups | "MeasureSplits" >> measure_stage
        plan_stage = RunStage(StageFn(context, run_plan_shards), [ShardPlan, BuildStats])
        shard_plan, merged = (*planned.stats, weights) | MergeStats(context) | "PlanShards" >> plan_stage
        targets: dict[type, str] = {
            RoutedExamples: _EXAMPLES,
            RoutedOverlapHashes: _ROW_HASHES,
            RoutedTextHashes: _TEXT_HASHES,
        }
        shuffle_fn = StageFn(context, run_shuffle_group, targets=targets)
        examples, overlap_hashes, text_hashes, carried_rows, shuffle_stats = (
            groups
            | Redistribute(lambda group: group.id)
            | "Shuffle" >> RunStage(shuffle_fn, [*targets, CarriedRows, BuildStats], [plan, shard_plan])
        )
        shards = examples | Exchange(context, _EXAMPLES)
        overlap_stats = (overlap_hashes, text_hashes, plan) | CountOverlap(context)
        stats = merged, shuffle_stats, *overlap_stats
        return ShuffledExamples(shards, carried_rows, plan, shard_plan, stats)


class CountOverlap(BuildTransform):
    """Takes `RoutedOverlapHashes`, `RoutedTextHashes` and the `RowPlan`, and returns collections of `BuildStats`."""

    def expand(self, inputs: PCollections) -> PCollections:
        def run_count_overlap(context: BuildContext, hashes: Partition) -> Iterator[object]:
            return overlap.count_overlap(hashes, context.config)

        def run_find_shared_texts(_: BuildContext, hashes: Partition, plan: RowPlan) -> Iterator[RoutedRows]:
            return overlap.find_shared_texts(hashes, plan.row_count)

        context, (overlap_hashes, text_hashes, plan) = self.context, inputs
        count_stage = RunStage(StageFn(context, run_count_overlap, _ROW_HASHES), [BuildStats])
        (row_counts,) = overlap_hashes | Exchange(context, _ROW_HASHES) | "CountRows" >> count_stage
        if not overlap.counts_shared_texts(context.config):
            return (row_counts,)
        find_fn = StageFn(context, run_find_shared_texts, _TEXT_HASHES, {RoutedRows: "SharedPairs"})
        find_stage = RunStage(find_fn, [RoutedRows, BuildStats], [plan])
        pairs, find_stats = text_hashes | Exchange(context, _TEXT_HASHES) | "FindSharedTexts" >> find_stage
        count_fn = StageFn(context, lambda _, pairs: overlap.count_shared_texts(pairs), "SharedPairs")
        (pair_counts,) = pairs | Exchange(context, "SharedPairs") | "CountPairs" >> RunStage(count_fn, [BuildStats])
        return row_counts, find_stats, pair_counts


class TakeOverShards(BuildTransform):
    """Takes and returns `ShuffledExamples`. It links or copies the shards that the plan retains from the base."""

    def expand(self, shuffled: PCollections) -> PCollections:
        def run_plan_copies(context: BuildContext, plan: ShardPlan) -> Iterable[object]:
            return segments.plan_copies(plan, context.base, context.config)

        def run_copy_files(context: BuildContext, batch: segments.CopyBatch) -> Iterator[Stats]:
            assert context.base
            yield segments.copy_files(batch, context.base.directory, context.layout.version_directory)

        plan_stage = RunStage(StageFn(self.context, run_plan_copies), [segments.CopyBatch, BuildStats])
        batches, planned = shuffled.shard_plan | "PlanCopies" >> plan_stage
        copy_stage = RunStage(StageFn(self.context, run_copy_files), [BuildStats])
        (copied,) = batches | Redistribute(lambda batch: batch.id) | "Copy" >> copy_stage
        return shuffled._replace(stats=(*shuffled.stats, planned, copied))


class WriteShards(BuildTransform):
    """Takes `ShuffledExamples`, and returns one element: the `Manifest` of the shards that it wrote."""

    def expand(self, shuffled: PCollections) -> PCollection:
        def run_write_shard(
            context: BuildContext, shard: Partition, plan: ShardPlan, transform_directory: str = ""
        ) -> Iterator[object]:
            transform = None
            if transform_directory:
                from .preprocessing import load_transform

                transform = load_transform(transform_directory, context.config.task.carried_types)
            directory = context.layout.version_directory
            stats = write_shard(shard, plan, context.config, context.tokenizer, directory, transform)
            shard_ppm = 1_000_000 // int(plan.shard_counts.sum())
            report_progress(context, records_written=stats.shards[0].shard.records, shards_written_ppm=shard_ppm)
            yield stats

        def run_make_manifest(
            context: BuildContext, stats: BuildStats, plan: RowPlan, shards: ShardPlan
        ) -> Iterator[Manifest]:
            config, layout, tokenizer = context.config, context.layout, context.tokenizer
            if context.base and shards.retained_segments:
                stats = add_features(stats, context.base.features)
            stats = complete_shards(stats, shards, config, tokenizer, layout.version_directory)
            manifest = make_manifest(stats, plan, context.spec, config, layout, context.files, tokenizer)
            manifest.benchmarks = context.benchmarks.summaries if context.benchmarks else {}
            if config.output.incremental:
                segments.add_retained_segments(manifest, shards, context.base, config)
                add_incremental_state(manifest, stats, plan, context.spec, config, context.files)
            yield manifest

        context, side_inputs, stats = self.context, [shuffled.shard_plan], shuffled.stats
        if context.config.preprocessing_fn:
            from .preprocessing import AnalyzeCarriedColumns

            transform_directory, analysis_stats = shuffled.carried_rows | AnalyzeCarriedColumns(context)
            side_inputs, stats = [*side_inputs, transform_directory], (*stats, analysis_stats)
        write_stage = RunStage(StageFn(context, run_write_shard, _EXAMPLES), [BuildStats], side_inputs)
        merged = (*stats, *shuffled.shards | "Write" >> write_stage) | MergeStats(context)
        describe_stage = RunStage(StageFn(context, run_make_manifest), [Manifest], [shuffled.plan, shuffled.shard_plan])
        (manifest,) = merged | "MakeManifest" >> describe_stage
        return manifest


class Publish(BuildTransform):
    """Takes the `Manifest`, and returns one element: the version's directory."""

    def expand(self, manifest: PCollection) -> PCollection:
        def run_publish_version(context: BuildContext, manifest: Manifest) -> Iterator[str]:
            publish_version(manifest, context.spec, context.config, context.layout, context.files, context.cache)
            yield context.layout.version_directory

        (directory,) = manifest | RunStage(StageFn(self.context, run_publish_version), [str])
        return directory


def _get_row_counts(stats: SourceStats) -> dict[str, int]:
    return {f"rows_{outcome}": count for outcome, count in stats.count_outcomes() if count}
