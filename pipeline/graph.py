"""The whole job. It is the same on every runner."""

import apache_beam as beam

from ..transforms.beam_stages import PCollection
from ..transforms.context import BuildContext
from ..transforms.near_deduplication import DropNearDuplicates
from ..transforms.ptransforms import (
    PartitionFiles,
    PlanRows,
    Publish,
    ShuffleExamples,
    TakeOverShards,
    TokenizeUnits,
    WriteShards,
)
from ..transforms.row_selection_transforms import (
    Deduplicate,
    DropTwins,
    MixSources,
    NumberOccurrences,
    PinDominantTexts,
)
from ..transforms.stages.split_assignment import is_grouped_by_text, should_drop_twins


class BuildDataset(beam.PTransform):
    """Takes one element, which signals that the file list is saved, and returns the directory of the new version."""

    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        self.context = context

    def expand(self, start: PCollection) -> PCollection:
        context, config = self.context, self.context.config
        planned = start | PartitionFiles(context) | TokenizeUnits(context) | PlanRows(context)
        # With the default settings, only PinDominantTexts and DropTwins run.
        if config.split.per_row:
            planned |= NumberOccurrences(context)
        if config.dedup.type != "none":
            planned |= Deduplicate(context)
        if config.dedup.type == "near":
            planned |= DropNearDuplicates(context)
        if is_grouped_by_text(config):
            planned |= PinDominantTexts(context)
        if should_drop_twins(config):
            planned |= DropTwins(context)
        if config.is_mixed:
            planned |= MixSources(context)
        shuffled = planned | ShuffleExamples(context)
        if context.spec.has_base:
            shuffled |= TakeOverShards(context)
        return shuffled | WriteShards(context) | Publish(context)
