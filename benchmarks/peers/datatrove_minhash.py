"""datatrove's four MinHash stages with their default settings, in one process per core. It writes no documents."""

import os

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.minhash import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupFilter,
    MinhashDedupSignature,
)

from benchmarks.peers import CPU_COUNT, PeerJob
from benchmarks.peers.datatrove import create_reader


def run_peer(job: PeerJob) -> None:
    signatures, pairs, dropped = (str(job.output_directory / name) for name in ("signatures", "pairs", "dropped"))
    stages = [
        ([create_reader(job), MinhashDedupSignature(signatures)], CPU_COUNT),
        ([MinhashDedupBuckets(signatures, pairs)], MinhashConfig().num_buckets),
        ([MinhashDedupCluster(pairs, dropped)], 1),
        ([create_reader(job), MinhashDedupFilter(dropped)], CPU_COUNT),
    ]
    for index, (steps, task_count) in enumerate(stages):
        log_directory = os.path.join(job.output_directory, "logs", str(index))
        # With the default start method, each stage's processes would import datatrove again.
        LocalPipelineExecutor(steps, task_count, CPU_COUNT, log_directory, start_method="fork").run()
