"""The PTransforms that decide, from all rows' metadata, which rows are kept and in which split."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from .beam_stages import (
    Exchange,
    MergeStats,
    PCollections,
    RunStage,
    StageFn,
)
from .context import BuildContext
from .ptransforms import BuildTransform, PlannedRows
from .stages import (
    deduplicate,
    dominant_texts,
    mixture,
    occurrences,
    twins,
)
from .stages.elements import (
    ChunkGroup,
    Partition,
    RoutedRows,
    RowPlan,
)
from .stages.row_loader import RowLoader
from .stages.statistics import (
    BuildStats,
    CutoffStats,
    GroupSizeStats,
    TokenHistogramStats,
)


@dataclass
class CompareHashes(BuildTransform):
    """Compares hashes across all chunk groups, and attaches the result to each. Takes and returns `PlannedRows`."""

    name: str
    list_hashes: Callable[[ChunkGroup, RowPlan, RowLoader], Iterable[ChunkGroup | RoutedRows]]
    compare: Callable[[Partition], Iterable[RoutedRows]]
    """Routes its results to the ids of chunk groups."""
    attach: Callable[[ChunkGroup, Partition], ChunkGroup]

    def default_label(self) -> str:
        return self.name

    def expand(self, planned: PCollections) -> PCollections:
        list_hashes, compare, attach = self.list_hashes, self.compare, self.attach
        hashes_name, results_name = f"{self.name}Hashes", f"{self.name}Results"

        def run_attach(_: BuildContext, results: Partition) -> Iterator[ChunkGroup]:
            groups = results.extract_chunk_groups()
            return (attach(group, results) if results.blocks else group for group in groups)

        def run_list_hashes(context: BuildContext, group: ChunkGroup, plan: RowPlan) -> Iterable[object]:
            return list_hashes(group, plan, context.row_loader)

        context = self.context
        list_fn = StageFn(context, run_list_hashes, targets={RoutedRows: hashes_name})
        compare_fn = StageFn(context, lambda _, hashes: compare(hashes), hashes_name, {RoutedRows: results_name})
        attach_stage = RunStage(StageFn(context, run_attach, results_name), [ChunkGroup, BuildStats])
        list_stage = RunStage(list_fn, [ChunkGroup, RoutedRows, BuildStats], [planned.plan])
        groups, hashes, list_stats = planned.chunk_groups | "List" >> list_stage
        results, compare_stats = (
            hashes | Exchange(context, hashes_name) | "Compare" >> RunStage(compare_fn, [RoutedRows, BuildStats])
        )
        groups, attach_stats = results | Exchange(context, results_name, groups) | "Attach" >> attach_stage
        return PlannedRows(groups, planned.plan, (*planned.stats, list_stats, compare_stats, attach_stats))


class NumberOccurrences(CompareHashes):
    def __init__(self, context: BuildContext) -> None:
        stages = occurrences.count_occurrences, occurrences.compute_occurrence_offsets
        super().__init__(context, "NumberOccurrences", *stages, occurrences.attach_occurrence_offsets)


class Deduplicate(CompareHashes):
    def __init__(self, context: BuildContext) -> None:
        stages = deduplicate.hash_contents, deduplicate.find_duplicates, deduplicate.attach_duplicates
        super().__init__(context, "Deduplicate", *stages)


class DropTwins(CompareHashes):
    def __init__(self, context: BuildContext) -> None:
        super().__init__(context, "DropTwins", twins.list_twin_hashes, twins.find_twins, twins.attach_twins)


class PinDominantTexts(BuildTransform):
    """Takes and returns `PlannedRows`."""

    def expand(self, planned: PCollections) -> PCollections:
        def run_count_group_sizes(
            context: BuildContext, group: ChunkGroup, plan: RowPlan
        ) -> Iterator[ChunkGroup | RoutedRows]:
            return dominant_texts.count_group_sizes(group, plan, context.row_loader)

        def run_pin_texts(_: BuildContext, stats: BuildStats, plan: RowPlan) -> Iterator[RowPlan | BuildStats]:
            yield from (dominant_texts.pin_dominant_texts(stats.get(GroupSizeStats), plan), stats)

        name = "SplitGroupSizes"
        count_fn = StageFn(self.context, run_count_group_sizes, targets={RoutedRows: name})
        count_stage = RunStage(count_fn, [ChunkGroup, RoutedRows, BuildStats], [planned.plan])
        groups, sizes, counted = planned.chunk_groups | "Count" >> count_stage
        find_fn = StageFn(self.context, lambda _, sizes: dominant_texts.find_largest_groups(sizes), name)
        (largest,) = sizes | Exchange(self.context, name) | "FindLargest" >> RunStage(find_fn, [BuildStats])
        stats = (*planned.stats, counted, largest) | MergeStats(self.context)
        plan, stats = stats | "Pin" >> RunStage(
            StageFn(self.context, run_pin_texts), [RowPlan, BuildStats], [planned.plan]
        )
        return PlannedRows(groups, plan, (stats,))


class MixSources(BuildTransform):
    """Takes `PlannedRows`, and returns them with each source's quota in the plan."""

    def expand(self, planned: PCollections) -> PCollections:
        def run_measure_sources(context: BuildContext, group: ChunkGroup, plan: RowPlan) -> Iterable[object]:
            return mixture.measure_sources(group, plan, context.row_loader)

        def run_plan_targets(context: BuildContext, stats: BuildStats) -> Iterator[mixture.MixtureTargets]:
            yield mixture.plan_targets(stats.get(TokenHistogramStats), context.config)

        def run_list_cutoff_rows(
            context: BuildContext, group: ChunkGroup, plan: RowPlan, targets: mixture.MixtureTargets
        ) -> Iterable[object]:
            return mixture.list_cutoff_rows(group, plan, targets, context.row_loader)

        def run_plan_quotas(
            _: BuildContext, stats: BuildStats, plan: RowPlan, targets: mixture.MixtureTargets
        ) -> Iterator[RowPlan]:
            yield mixture.plan_quotas(stats.get(CutoffStats), targets, plan)

        context, plan, merge = self.context, planned.plan, MergeStats(self.context, may_be_empty=True)
        measure_stage = RunStage(StageFn(context, run_measure_sources), [ChunkGroup, BuildStats], [plan])
        groups, histograms = planned.chunk_groups | "Measure" >> measure_stage
        targets_stage = RunStage(StageFn(context, run_plan_targets), [mixture.MixtureTargets])
        (targets,) = (histograms,) | "MergeHistograms" >> merge | "PlanTargets" >> targets_stage
        list_stage = RunStage(StageFn(context, run_list_cutoff_rows), [ChunkGroup, BuildStats], [plan, targets])
        groups, cutoff_rows = groups | "ListCutoffRows" >> list_stage
        quotas_stage = RunStage(StageFn(context, run_plan_quotas), [RowPlan], [plan, targets])
        (plan,) = (cutoff_rows,) | "MergeCutoffRows" >> replace(merge) | "PlanQuotas" >> quotas_stage
        return PlannedRows(groups, plan, planned.stats)
