"""datatrove's tokenizer step, with one process per core. It writes raw token files, not TFRecords."""

import os

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

from benchmarks.peers import CPU_COUNT, PeerJob


def create_reader(job: PeerJob) -> JsonlReader:
    input_directory = os.path.commonpath([os.path.dirname(path) for path in job.files])
    paths_file = job.output_directory / "inputs.txt"
    paths_file.write_text("\n".join(os.path.relpath(path, input_directory) for path in job.files))
    return JsonlReader(input_directory, paths_file=str(paths_file))


def run_peer(job: PeerJob) -> None:
    tokenize = DocumentTokenizer(
        str(job.output_directory),
        tokenizer_name_or_path=str(job.tokenizer_directory / "tokenizer.json"),
        eos_token=job.read_tokenizer_setting("eos_token"),
        shuffle_documents=False,
    )
    steps = [create_reader(job), tokenize]
    LocalPipelineExecutor(
        steps, tasks=CPU_COUNT, workers=CPU_COUNT, logging_dir=str(job.output_directory / "logs")
    ).run()
