"""gigatoken with one process per core. It writes uint16 ids and int64 document lengths, not TFRecords."""

from benchmarks.peers import PeerJob, convert_files_in_parallel
from benchmarks.peers.gigatoken_documents import encode_document_file


def convert_file(job: PeerJob, index: int) -> None:
    ids, document_lengths = encode_document_file(job, job.files[index])
    ids.tofile(job.output_directory / f"train-{index:05}.bin")
    document_lengths.tofile(job.output_directory / f"train-{index:05}.lengths")


def run_peer(job: PeerJob) -> None:
    convert_files_in_parallel(job, convert_file)
