"""The PTransform of `dedup: near`, which runs the steps of `stages/near_duplicates.py`.

The steps form one chain. All that is addressed to a chunk group has the negative key `~id`, which `RelayFn` passes on.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from .beam_stages import Exchange, PCollection, PCollections, RelayFn, RunStage, Stage, StageFn
from .context import BuildContext
from .ptransforms import BuildTransform, PlannedRows
from .stages import near_duplicates
from .stages.elements import ChunkGroup, Partition, RetainedRows, RoutedRows, RowPlan
from .stages.near_duplicates import GroupState, Step
from .stages.statistics import BuildStats


class DropNearDuplicates(BuildTransform):
    """Takes and returns `PlannedRows`."""

    def expand(self, planned: PCollections) -> PCollections:
        def run_first_stage(context: BuildContext, group: ChunkGroup, plan: RowPlan) -> Iterable[object]:
            return near_duplicates.send_first_band_keys(GroupState(group, plan, context.row_loader))

        context, elements, stats = self.context, planned.chunk_groups, list[PCollection](planned.stats)
        stage: Stage = run_first_stage
        source = None
        for step in near_duplicates.list_steps():
            entries_name, replies_name = f"{step.name}Entries", f"{step.name}Replies"
            send_fn = _SendFn(context, stage, source, {RoutedRows: entries_name, RetainedRows: replies_name})
            send_stage = RunStage(send_fn, [RoutedRows, BuildStats], [planned.plan])
            entries, send_stats = elements | f"Send{step.name}" >> send_stage
            answer, stage = _adapt_step(step)
            answer_fn = RelayFn(context, answer, entries_name, {RoutedRows: replies_name})
            answer_stage = RunStage(answer_fn, [RoutedRows, BuildStats])
            replies, answer_stats = entries | Exchange(context, entries_name) | f"Answer{step.name}" >> answer_stage
            elements, source = replies | Exchange(context, replies_name), replies_name
            stats += send_stats, answer_stats
        last_stage = RunStage(StageFn(context, stage, source), [ChunkGroup, BuildStats], [planned.plan])
        groups, last_stats = elements | "Attach" >> last_stage
        return PlannedRows(groups, planned.plan, (*stats, last_stats))


class _SendFn(StageFn):
    """Outputs a chunk group and its retained rows together with its entries."""

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        for output in super().process(element, *side_inputs):
            if output.tag == ChunkGroup.__name__:
                yield beam.pvalue.TaggedOutput(RoutedRows.__name__, (~output.value.id, output.value))
            elif output.tag == RetainedRows.__name__:
                yield beam.pvalue.TaggedOutput(RoutedRows.__name__, (~output.value[0], output.value[1]))
            else:
                yield output


def _adapt_step(step: Step) -> tuple[Stage, Stage]:
    """Return the stage that answers the entries of `step`, and the stage that receives its replies."""

    def run_answer(_: BuildContext, entries: Partition) -> Iterator[RoutedRows]:
        return (RoutedRows(rows, ~group_ids) for rows, group_ids in step.answer(entries))

    def run_receive(context: BuildContext, partition: Partition, plan: RowPlan) -> Iterator[object]:
        for group in partition.extract_chunk_groups():
            yield from step.receive(GroupState(group, plan, context.row_loader).receive(partition))

    return run_answer, run_receive
