"""`tokenbeam build`, and its closing summary."""

import time
from argparse import Namespace

from ....dataset.manifest import Manifest
from ....dataset.reporting.findings import list_finding_messages
from ....dataset.reporting.formatting import escape_invisible_characters, format_bytes
from ....dataset.rollback import is_publishing_paused
from ....transforms.tokenizer.engines import load_fast_library
from ...builder import run_build
from ...progress import Progress
from ...terminal import print_json, print_message
from .inspect import format_source_tables, format_split_table
from .rollback import describe_pause

_HEADLINES = {
    "published": "Published {path}",
    "up_to_date": "Up to date: {path}",
    "superseded": "Built {path}, but a build that started later has been published, and stays the latest.",
    "submitted": "Submitted. The job will publish {path}",
}


def run(arguments: Namespace) -> int:
    if arguments.dry_run:
        from .dry_run import run as run_dry_run

        return run_dry_run(arguments)
    result = run_build(
        arguments.config,
        arguments.set,
        arguments.beam_args,
        progress=Progress(),
        detach=arguments.detach,
        force=arguments.force,
        owns_process=arguments.owns_process,
    )
    elapsed_seconds = time.monotonic() - arguments.start_time
    report: dict[str, object] = {
        "status": result.status,
        "version": result.path.rpartition("/")[2],
        "path": result.path,
    }
    if result.status != "submitted":
        manifest = Manifest.read(result.path)
        if result.status != "up_to_date":
            print_message(format_summary(manifest, elapsed_seconds))
        else:
            for finding in list_finding_messages(manifest):
                print_message(f"! {escape_invisible_characters(finding)}")
        if is_paused := is_publishing_paused(dataset_directory := result.path.rpartition("/")[0]):
            print_message(describe_pause(dataset_directory))
        splits = {name: split.model_dump(exclude={"shards", "lengths"}) for name, split in manifest.splits.items()}
        report |= manifest.model_dump(include={"rows", "removed_by_rule", "sources", "work", "labels"}) | {
            "splits": splits
        }
        report |= {
            "findings": list_finding_messages(manifest),
            "paused": is_paused,
            "seconds": round(elapsed_seconds, 2),
        }
        if result.status == "up_to_date":
            report["work"] = {"tokenized_bytes": 0, "reused_bytes": sum(file.bytes for file in manifest.inputs)}
    print_message(_HEADLINES[result.status].format(path=result.path))
    if arguments.json:
        print_json(report)
    return 0


def format_summary(manifest: Manifest, elapsed_seconds: float) -> str:
    counts, work = manifest.rows.model_dump(), manifest.work
    rows = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "read")
    input_bytes = work.tokenized_bytes + work.reused_bytes
    speed = f"{format_bytes(input_bytes)} in {elapsed_seconds:.1f} s, {format_bytes(input_bytes / elapsed_seconds)}/s"
    reuse = f"; {work.reused_bytes / input_bytes:.0%} came from the cache" if work.reused_bytes else ""
    notes = list_finding_messages(manifest)
    if load_fast_library() is None:
        notes.append("This install lacks the tokenizers 1.0 engine, and is slower. Install it with build isolation on.")
    return "\n".join(
        [
            "",
            "\n\n".join(
                [
                    *format_source_tables(manifest.sources, manifest.removed_by_rule, manifest.rows.read),
                    format_split_table(manifest),
                ]
            ),
            "",
            f"Rows: {rows}. Input: {speed}{reuse}.",
            *([_describe_written_shards(manifest)] if manifest.incremental else []),
            *(f"! {escape_invisible_characters(note)}" for note in notes),
        ]
    )


def _describe_written_shards(manifest: Manifest) -> str:
    segments = (item for split in manifest.splits.values() for item in split.list_segments())
    written = [shard for segment, shards in segments if segment.version == manifest.version for shard in shards]
    size = format_bytes(sum(shard.bytes for shard in written))
    return f"Shards: {len(written):,} written ({size}), {len(manifest.shards) - len(written):,} taken over."
